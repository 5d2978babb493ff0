"""Fill the image's Numba cache, for each processor target that `entrypoint.sh` may choose.

The methods run once on this processor, to record which kernels they call and with which types. The
kernels are then compiled for each target without being run, so any x86-64 machine can build the
image. Each step is a subprocess, because Numba reads its target at import.
"""

import itertools
import os
import pickle
import platform
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numba.core.dispatcher import Dispatcher
from skimage import data

import pathseg
from pathseg.settings.schema import GridSolver

X86_TARGETS = ("x86-64-v3", "x86-64-v4")
PRESETS = (
    "gmm-hmrf",
    "mrf-clustering",
    "fuzzy-mrf",
    "hidden-fields",
    "superpixel-mrf",
    "inpainting",
)


def run_every_method(scratch_directory: Path) -> None:
    """Run each method on a sample image, so that Numba records the signatures of its kernels."""
    image = data.immunohistochemistry()
    coarse_labels = np.eye(8, dtype=np.uint8)
    directories = (scratch_directory / str(index) for index in itertools.count())
    options: dict[str, Any] = {"mpp": 0.5, "export": "png,asap-xml"}
    for solver in get_args(GridSolver):
        pathseg.segment(image, next(directories), solver=solver, **options)
        for classes in (2, 3):
            pathseg.segment(
                image, next(directories), model="hmrf", classes=classes, solver=solver, **options
            )
    for preset in PRESETS:
        pathseg.segment(image, next(directories), config=preset, **options)
    inked_image = image.copy()
    inked_image[200:260] = (40, 160, 130)  # a green pen stroke
    pathseg.segment(inked_image, next(directories), config="inpainting", **options)
    for model in ("lung-tumour", "cytology", "hmrf"):
        pathseg.segment(image, next(directories), model=model, block_size=128, **options)
    pathseg.segment(data.retina(), next(directories), model="vessels")
    image_16_bit = image.astype(np.uint16)
    pathseg.segment(image_16_bit, next(directories), model="hmrf", analysis_mpp=1, **options)
    for dense_settings in ({}, {"smooth_weight": 1}):
        pathseg.refine(image, coarse_labels, next(directories), dense=dense_settings, **options)
    for model in ("nuclei", "hmrf", "cytology"):
        pathseg.find_cells(image, next(directories), model=model, refine="radial", **options)
    # The first directory has tissue labels, so this also counts cells by tissue class.
    pathseg.find_cells(image, scratch_directory / "0", stain="ihc", roi="0,0,400,400", **options)


def list_kernel_signatures() -> list[tuple[str, str, list[Any]]]:
    """Return the module, name and compiled signatures of each imported, cacheable kernel."""
    modules = {name: module for name, module in sys.modules.items() if name.startswith("pathseg.")}
    return [
        (module_name, name, value.signatures)
        for module_name, module in modules.items()
        for name, value in vars(module).items()
        if isinstance(value, Dispatcher)
        and value.__module__ == module_name
        and value.stats.cache_path
    ]


def record_signatures(signatures_path: Path) -> None:
    run_every_method(signatures_path.parent)
    signatures_path.write_bytes(pickle.dumps(list_kernel_signatures()))


def compile_signatures(signatures_path: Path) -> None:
    for module_name, name, signatures in pickle.loads(signatures_path.read_bytes()):
        for signature in signatures:
            getattr(import_module(module_name), name).compile(signature)


def run_step(step: str, signatures_path: Path, **variables: str) -> None:
    """Run one of `STEPS` in a subprocess, with additional environment `variables`."""
    command = [sys.executable, __file__, step, signatures_path]
    subprocess.run(command, env=os.environ | variables, check=True)


def fill_cache() -> None:
    with tempfile.TemporaryDirectory() as scratch_directory:
        signatures_path = Path(scratch_directory, "kernels.pickle")
        if platform.machine() == "x86_64":
            run_step("list", signatures_path, NUMBA_CACHE_DIR=scratch_directory)
            for target in X86_TARGETS:
                run_step("compile", signatures_path, NUMBA_CPU_NAME=target, NUMBA_CPU_FEATURES="")
        else:  # running the methods fills the cache for this processor
            run_step("list", signatures_path)


STEPS = {"list": record_signatures, "compile": compile_signatures}


def main() -> None:
    match sys.argv[1:]:
        case [step, signatures_path]:
            STEPS[step](Path(signatures_path))
        case _:
            fill_cache()


if __name__ == "__main__":
    main()
