"""The contract with Numba's private cache API."""

import importlib.util
import sys

import pytest

from pathseg.utils import jit

KERNEL_SOURCE = """
from pathseg.utils.jit import kernel

@kernel
def add_one(value):
    return value + 1
"""


def import_kernel(path):
    specification = importlib.util.spec_from_file_location("cached_kernel", path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def test_private_cache_classes_exist():
    assert jit._CACHE_CLASS is not None


@pytest.mark.parametrize("cache_class", [jit._CACHE_CLASS, None], ids=["private", "fallback"])
def test_second_import_loads_the_compiled_kernel(tmp_path, monkeypatch, cache_class):
    monkeypatch.setattr(jit, "_CACHE_CLASS", cache_class)
    path = tmp_path / "cached_kernel.py"
    path.write_text(KERNEL_SOURCE)
    for expected_hit_count in (0, 1):
        module = import_kernel(path)
        monkeypatch.setitem(sys.modules, module.__name__, module)
        assert module.add_one(2) == 3
        assert module.add_one.stats.cache_hits.total() == expected_hit_count
