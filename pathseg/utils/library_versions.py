"""The versions of the distributions on which computed results depend."""

from functools import cache
from importlib.metadata import version

_DISTRIBUTIONS = ("pathseg", "onnxruntime", "numba", "numpy", "openslide-bin", "simplejpeg")


@cache
def get_library_versions() -> dict[str, str]:
    """Return the installed version of each, by its name. Callers must not modify the dictionary."""
    return {name: version(name) for name in _DISTRIBUTIONS}
