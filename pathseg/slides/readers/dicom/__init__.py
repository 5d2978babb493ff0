"""DICOM whole-slide images, through pydicom. `reader` is the entry point.

`series` finds a slide's files from their `headers`, and `pyramids` groups them by scanned region.
`planes` sorts a level's frames by optical path and focal plane. `frames` reads a frame's bytes, and
`decoding` turns those into pixels, with `bit_depth` for deep colour.
"""
