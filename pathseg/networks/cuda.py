"""Inference on a GPU, which processes one block at a time while other threads decode theirs."""

import threading

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pathseg.errors import UsageError
from pathseg.fields.dense.window_crf import WindowField, compute_window_radius
from pathseg.inference.bundle import Bundle
from pathseg.inference.metadata import ModelKind
from pathseg.inference.onnx_runtime import NetworkFunction, load_network
from pathseg.inference.probing import generate_probe_images
from pathseg.networks.architectures import Network, build_network, normalise_pixels
from pathseg.networks.crf_layer import run_mean_field
from pathseg.networks.memory_splitting import MemorySplitter
from pathseg.networks.nucleus_network import NucleusNetwork
from pathseg.networks.weights import load_weights, read_design
from pathseg.typing import Float32Array, RgbImage
from pathseg.utils.process_state import record_torch_state
from pathseg.utils.simd import RUN_LENGTH

_PROBE_SIZE = 256
_TOLERANCE = 0.02  # of an output's range; a GPU may multiply with a 10-bit mantissa


class Gpu:
    """Runs networks and the dense CRF on the torch device `device_name`. It is thread-safe."""

    def __init__(self, device_name: str = "cuda") -> None:
        self._device = torch.device(device_name)
        self._lock = threading.Lock()
        self._crf_splitter_by_halo: dict[int, MemorySplitter] = {}
        record_torch_state(torch)  # building a network draws random weights
        torch.ones(1, device=self._device).sum().item()  # fails if torch has no kernels for it

    def load_runner(self, bundle: Bundle) -> NetworkFunction | None:
        """Return a function that runs the network of `bundle` on this device.

        Returns None unless the bundle has torch weights whose outputs match its float ONNX graph.
        """
        metadata = bundle.metadata
        if metadata.tile_size:
            halo = 2 * metadata.tile_size
        else:
            halo = metadata.patch_size or metadata.halo
        splitter = MemorySplitter(halo=halo, alignment=metadata.size_multiple)
        try:
            run_network = self._create_runner(_load_torch_network(bundle), splitter)
            return run_network if _is_consistent_with_onnx(run_network, bundle) else None
        except UsageError, RuntimeError:
            return None

    def _create_runner(self, network: Network, splitter: MemorySplitter) -> NetworkFunction:
        network.eval().to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        output_names: list[str] = []

        def run_part(planes: Tensor) -> list[Tensor]:
            outputs = network(normalise_pixels(planes.to(self._device).permute(0, 2, 3, 1)))
            output_names[:] = outputs.keys()
            return [output.cpu() for output in outputs.values()]

        def run_network(batch: RgbImage) -> dict[str, Float32Array]:
            pixels = torch.from_numpy(np.require(batch, requirements=["C", "W"]))
            with self._lock, torch.inference_mode():
                outputs = splitter.run(run_part, pixels.permute(0, 3, 1, 2))
                return {
                    name: output.permute(0, 2, 3, 1).contiguous().numpy()
                    for name, output in zip(output_names, outputs, strict=True)
                }

        return run_network

    def solve(
        self,
        field: WindowField,
        *,
        weight: float,
        sigma: float,
        iterations: int,
        certain_margin: float,
        compatibility: list[list[float]] | None,
    ) -> Float32Array:
        """Compute `field.solve` on this device: (K - 1, H, W) logits, relative to class 0."""

        def solve_part(unary: Tensor, guide: Tensor) -> list[Tensor]:
            unary = unary.to(self._device)
            logits = run_mean_field(
                unary,
                guide.to(self._device),
                weight=weight * _mask_uncertain_runs(unary, certain_margin),
                sigma=sigma,
                iterations=iterations,
                compatibility=unary.new_tensor(compatibility) if compatibility else None,
            )
            return [logits.cpu()]

        halo = (iterations + 1) * compute_window_radius(sigma)
        splitter = self._crf_splitter_by_halo.setdefault(
            halo, MemorySplitter(halo=halo, alignment=RUN_LENGTH)
        )
        inputs = [torch.from_numpy(array.copy())[None] for array in (field.unary, field.features)]
        with self._lock, torch.inference_mode():
            (logits,) = splitter.run(solve_part, *inputs)
            return logits[0].numpy()


def _load_torch_network(bundle: Bundle) -> Network:
    design = read_design(bundle)
    class_names = bundle.metadata.class_names
    network: Network
    if bundle.metadata.kind is ModelKind.CELL_DETECTOR:
        network = NucleusNetwork(design, class_count=len(class_names), encoder_weights=None)
    else:
        network = build_network(design, class_count=len(class_names))
    load_weights(network, bundle, class_names)
    return network


def _is_consistent_with_onnx(run_network: NetworkFunction, bundle: Bundle) -> bool:
    """Return whether `run_network` and the float graph of `bundle` agree on a probe image."""
    size = bundle.metadata.patch_size or bundle.metadata.tile_size or _PROBE_SIZE
    batch = generate_probe_images(size, size)[:1]
    actual_outputs = run_network(batch)
    expected_outputs = load_network(bundle, "float32")(batch)
    return actual_outputs.keys() == expected_outputs.keys() and all(
        actual_outputs[name].shape == expected.shape
        and np.abs(actual_outputs[name] - expected).max() <= _TOLERANCE * (1 + np.ptp(expected))
        for name, expected in expected_outputs.items()
    )


def _mask_uncertain_runs(unary: Tensor, certain_margin: float) -> Tensor:
    """Return 1 for the pixels that the CPU solver updates, so that both give the same labels.

    It skips each run of `RUN_LENGTH` pixels whose best class leads by `certain_margin` throughout.
    `unary` has shape (N, classes - 1, H, W): its logits are relative to that of class 0, whose zero
    logit the padding prepends.
    """
    all_logits = functional.pad(unary, (0, 0, 0, 0, 1, 0))
    best, second_best = all_logits.topk(2, dim=1).values.split(1, dim=1)
    is_uncertain = (best - second_best < certain_margin).float()
    runs = functional.max_pool2d(is_uncertain, (1, RUN_LENGTH), ceil_mode=True)
    return runs.repeat_interleave(RUN_LENGTH, dim=3)[..., : unary.shape[3]]
