"""Methods: what turns a block of pixels into tissue labels (`tissue`) or into nuclei (`nuclei`).

A method validates its settings and makes a plan for each slide. It does not schedule blocks or
write results, which `pathseg.jobs` does alike for all methods. `base` defines the interface, and
`registry` selects a method and describes how to add one.
"""
