"""Reading of whole-slide images, plain images and arrays, and of the annotations drawn on them.

`opening.open_slide` returns a `slide.Slide` for any input, and `view.SlideView` reads that at any
resolution. File formats are in `readers`, and annotation formats in `annotations`. Analysis of the
pixels, such as tissue detection, belongs in `pathseg.preprocessing`.
"""
