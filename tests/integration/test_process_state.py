"""A library call, or an import, leaves the host's process-wide settings as they were."""

import ast
import logging
import os
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest
import torch
from PIL import Image, ImageFile
from support.datasets import make_blob_image, predict_dark_blobs, write_blob_dataset

import pathseg
from pathseg.utils.process_state import preserve_process_state, record_torch_state
from pathseg.utils.threads import run_with_opencv_seed

PACKAGE_DIRECTORY = Path(pathseg.__file__).parent


def get_process_state():
    with ThreadPoolExecutor(1) as executor:
        new_thread_torch_threads = executor.submit(torch.get_num_threads).result()
    return {
        "OpenCV threads": cv2.getNumThreads(),
        "torch threads": (torch.get_num_threads(), new_thread_torch_threads),
        "warning filters": list(warnings.filters),
        "environment": dict(os.environ),
        "Pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
        "pydicom": dict(vars(pydicom.config.settings)),
        "logging": (logging.root.manager.disable, logging.getLogger("timm").level),
        "random": random.getstate(),
        "NumPy generator": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "torch generator": torch.get_rng_state().tolist(),
    }


@pytest.fixture
def host_threads(monkeypatch):
    """Give the host thread counts that pathseg would not choose."""
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    opencv_threads = cv2.getNumThreads()
    torch_threads = torch.get_num_threads()
    cv2.setNumThreads(5)
    torch.set_num_threads(3)
    yield
    cv2.setNumThreads(opencv_threads)
    torch.set_num_threads(torch_threads)


def draw_opencv_number():
    return cv2.randu(np.zeros(1), 0, 1).item()


@pytest.mark.usefixtures("host_threads")
def test_api_calls_restore_the_process_state(tmp_path):
    image_path = tmp_path / "image.png"
    Image.fromarray(make_blob_image(0, (64, 64))[0]).save(image_path)
    dataset = write_blob_dataset(tmp_path)
    model = pathseg.wrap_model(predict_dark_blobs, class_names=["pale", "dark"], mpp=1)
    calls = {
        "segment": lambda: pathseg.segment(image_path, tmp_path / "a", mpp=1),
        "export": lambda: pathseg.export(tmp_path / "a/image", "png"),
        "find_cells": lambda: pathseg.find_cells(image_path, tmp_path / "a", mpp=1),
        "refine": lambda: pathseg.refine(image_path, np.eye(64) * 0.9, tmp_path / "b", mpp=1),
        "hmrf": lambda: pathseg.segment_batch(image_path, tmp_path / "c", model="hmrf", classes=2),
        "evaluate": lambda: pathseg.evaluate(dataset, model=model, mpp=1),
    }
    expected_number = run_with_opencv_seed(7, draw_opencv_number)
    for name, call in calls.items():
        cv2.setRNGSeed(7)
        expected_state = get_process_state()
        call()
        assert get_process_state() == expected_state, name
        assert draw_opencv_number() == expected_number, name


@pytest.mark.usefixtures("host_threads")
def test_last_of_overlapping_calls_restores_the_state():
    expected_state = get_process_state()
    has_started = threading.Event()
    may_finish = threading.Event()

    @preserve_process_state()
    def run_second_call():
        record_torch_state(torch)
        torch.set_num_threads(1)
        torch.default_generator.manual_seed(1)
        has_started.set()
        may_finish.wait(timeout=60)
        raise ValueError

    with ThreadPoolExecutor(1) as executor:
        with preserve_process_state():
            cv2.setNumThreads(1)
            warnings.simplefilter("ignore")
            future = executor.submit(run_second_call)
            has_started.wait(timeout=60)
        threads_during_second_call = cv2.getNumThreads()
        may_finish.set()
        assert isinstance(future.exception(), ValueError)
    assert threads_during_second_call == 1
    assert get_process_state() == expected_state


def test_implicit_root_handler_is_removed(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    with preserve_process_state():
        record_torch_state(torch)
        logging.debug("A module-level logging call configures the root logger.")
        assert len(logging.root.handlers) == 1
    assert logging.root.handlers == []


def test_variable_set_by_the_host_during_a_call_is_kept(monkeypatch):
    with preserve_process_state():
        monkeypatch.setenv("HOST_VARIABLE", "1")
    assert os.environ["HOST_VARIABLE"] == "1"


def test_no_module_configures_a_library_on_import():
    libraries = {"Image", "ImageFile", "cv2", "np", "os", "pydicom", "random", "torch", "warnings"}
    statements = []
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        for statement in ast.parse(path.read_bytes()).body:
            if isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign):
                source = ast.unparse(statement)
                if source.partition(".")[0] in libraries:
                    statements.append(f"{path.name}: {source}")
    assert statements == []


def test_only_own_processes_configure_the_allocator():
    callers = {
        path.relative_to(PACKAGE_DIRECTORY).as_posix()
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if b" enable_memory_reuse()\n" in path.read_bytes()
    }
    library_callers = {name for name in callers if not name.startswith("cli/")}
    assert library_callers == {"blocks/executors/dask_worker.py"}
