"""File formats: one module or subpackage per reader, and the decoding code that they share.

To add a format:

1. Write ``read_<format>_scenes(path, *, any_channels) -> list[Scene]`` in a new module here;
   `openslide` is a short example. It parses only headers, and leaves no file open. Each plane of a
   `Scene` opens a `Slide`, whose levels return stored tiles. Resampling, ICC profiles and the
   choice of scene and focal plane are not the reader's concern.
2. Add a `Reader` to `registry.READERS`.

A reader raises `UnusableInputError` for a file and `DamagedTileError` for a tile. It quotes no
header text, which can name a patient, and importing it changes no global state.
"""
