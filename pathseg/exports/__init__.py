"""Writers of a finished result in other programs' formats, each in bounded memory.

`registry` lists the formats. A writer takes an `ExportSource` and a path, and returns None, or a
warning that says why it wrote no file.
"""
