"""Segment pathology slides, and refine the labels with random fields.

`__init__.pyi` lists the public names. Each is imported on first use, so that ``pathseg --help``
starts at once.
"""

from pathseg.utils.lazy_exports import attach_lazy_exports

__getattr__, __dir__, __all__ = attach_lazy_exports(__name__, __file__)
