"""Selection of the CPU or the GPU by `Settings.device`.

Importing torch takes seconds, so the CUDA driver is queried first.
"""

import ctypes
import sys
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from pathseg.errors import Parameter, UsageError, build_missing_extra_error
from pathseg.inference.bundle import load_bundle
from pathseg.inference.model import Model
from pathseg.settings.schema import Settings

if TYPE_CHECKING:
    from pathseg.networks.cuda import Gpu

_CUDA_SUCCESS = 0
_CUDA_PARAMETER = Parameter("device", "cuda")
_REMEDY = t"Pass {Parameter('device', 'cpu')}, or omit the device."


def select_gpu(settings: Settings) -> Gpu | None:
    """Open the GPU if `settings.device` is "cuda", and raise `UsageError` if it is unusable.

    "auto" selects the CPU, because CUDA has no measured speed-up.
    """
    if settings.device != "cuda":
        return None
    if settings.scheduler:
        raise UsageError(t"Dask workers run on their CPUs, not with {_CUDA_PARAMETER}. {_REMEDY}")
    return _open_gpu()


def load_model(name: str, settings: Settings, gpu: Gpu | None) -> Model:
    """Load the bundle `name` at `settings.precision`, or onto `gpu` if that supports it."""
    bundle = load_bundle(name)
    model = Model.from_bundle(bundle, settings.precision)
    gpu_network = gpu.load_runner(bundle) if gpu else None
    if gpu_network is None:
        return model
    return replace(model, run_network=gpu_network, is_on_gpu=True)


def reject_cuda_device(settings: Settings, method_name: str) -> None:
    """Raise `UsageError` if `settings` requests the GPU, which `method_name` cannot use."""
    if settings.device == "cuda":
        raise UsageError(t"{method_name} runs only on the CPU. {_REMEDY}")


def _open_gpu() -> Gpu:
    if not _has_cuda_device():
        raise UsageError(t"{_CUDA_PARAMETER}: no NVIDIA GPU and driver were found. {_REMEDY}")
    if not all(find_spec(package) for package in ("torch", "timm", "safetensors")):
        raise build_missing_extra_error("The CUDA device", "train")

    from pathseg.networks.cuda import Gpu

    try:
        return Gpu()
    except (RuntimeError, AssertionError) as error:  # a CPU-only torch raises the second
        cause = str(error).partition("\n")[0]
        raise UsageError(
            t"{_CUDA_PARAMETER}: torch cannot use the GPU ({cause}). {_REMEDY}"
        ) from error


@cache
def _has_cuda_device() -> bool:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    if driver.cuInit(0) != _CUDA_SUCCESS:
        return False
    device_count = ctypes.c_int(0)
    status = driver.cuDeviceGetCount(ctypes.byref(device_count))
    return bool(status == _CUDA_SUCCESS and device_count.value > 0)
