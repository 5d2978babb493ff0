"""The napari plugin: widgets, layers and mouse handling. All logic is in `pathseg.review`.

`reader` and `dock` are the entry points of `napari.yaml`, and `launch` is `pathseg view`.
"""
