"""The contract between the SIMD intrinsics and the Numba and llvmlite internals that they use."""

import re
from pathlib import Path

import numba
import numpy as np
import pytest

import pathseg
from pathseg.utils import simd
from pathseg.utils.simd import RUN_LENGTH, RUN_WIDTH

LEFT = np.linspace(0.5, 8, RUN_LENGTH, dtype=np.float32)
RIGHT = LEFT[::-1] + np.float32(1)
EXPECTED_LANES = {
    "add": LEFT + RIGHT,
    "subtract from a scalar": 3 - LEFT,
    "multiply by a scalar": LEFT * 2.5,
    "divide": LEFT / RIGHT,
    "compare": LEFT > RIGHT,
    "minimum": np.minimum(LEFT, RIGHT),
    "maximum": np.maximum(LEFT, 4),
    "sqrt": np.sqrt(LEFT),
    "log": np.log(RIGHT),
    "reduce_max": LEFT.max(),
    "reduce_sum": LEFT.sum(),
    "store and load bytes": np.floor(LEFT * 31),
    "approximate_exp": np.exp(-LEFT),
}


@numba.njit  # not cached, so that every test run exercises the code generation
def apply_operations(operands, byte_buffer, results):
    """Store one run per operation in `results`, in the order of `EXPECTED_LANES`."""
    left, right = simd.load_strided_runs(operands, 1, RUN_LENGTH + 1, (0, 0))
    simd.store_bytes(byte_buffer, 1, left * 31)
    runs = (
        simd.load(operands, 1, RUN_WIDTH) + right,
        3 - left,
        left * 2.5,
        left / right,
        left > right,
        simd.minimum(left, right),
        simd.maximum(left, 4.0),
        simd.sqrt(left),
        simd.log(right),
        simd.broadcast(simd.reduce_max(left), RUN_WIDTH),
        simd.broadcast(simd.reduce_sum(left), RUN_WIDTH),
        simd.load_bytes(byte_buffer, 1),
        simd.approximate_exp(0 - left),
    )
    for index in range(len(runs)):
        simd.store(results, index * RUN_LENGTH, runs[index])


@pytest.fixture(scope="module")
def actual_lanes():
    operands = np.r_[np.nan, LEFT, np.nan, RIGHT].astype(np.float32)  # both are unaligned
    results = np.empty((len(EXPECTED_LANES), RUN_LENGTH), np.float32)
    apply_operations(operands, np.zeros(RUN_LENGTH + 1, np.uint8), results)
    return dict(zip(EXPECTED_LANES, results, strict=True))


@pytest.mark.parametrize("operation", EXPECTED_LANES)
def test_vector_operation_matches_numpy(actual_lanes, operation):
    tolerance = 1e-5 if operation == "approximate_exp" else 0
    expected = EXPECTED_LANES[operation]
    np.testing.assert_allclose(actual_lanes[operation], expected, rtol=1e-6, atol=tolerance)


@pytest.mark.parametrize("shape", [(1,), (3, 5), (2, 7, 32)])
def test_aligned_array_starts_on_a_cache_line(shape):
    array = simd.allocate_aligned(shape)
    assert array.shape == shape
    assert array.flags.c_contiguous
    assert array.ctypes.data % 64 == 0


def test_numba_internals_are_imported_by_two_modules_only():
    package_directory = Path(pathseg.__file__).parent
    internal_api = re.compile(r"\b(numba\.(core|extending)|llvmlite)\b")
    importers = {
        path.relative_to(package_directory).as_posix()
        for path in package_directory.rglob("*.py")
        if internal_api.search(path.read_text(encoding="utf-8"))
    }
    assert importers == {"utils/jit.py", "utils/simd.py"}
