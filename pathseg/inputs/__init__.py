"""The inputs of a batch: finding them, naming them, and detecting that they have changed.

`discovery` turns files, directories (`directory_search`) and slide lists (`slide_list`) into
`SlideInput` objects, one for each scene. `fingerprint` and `large_files` identify an input's
content, and `slide_locator` finds the slide of a stored result. Pixels are read by
`pathseg.slides`.
"""
