"""Inference algorithms for discrete fields, one per module.

Most take `Potentials` and flat labels that `pathseg.fields.inference` has validated. `chains` and
`threshold_dynamics` work directly on arrays of costs.
"""
