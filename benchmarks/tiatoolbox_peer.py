"""The TIAToolbox baseline: its semantic segmentor with pathseg's network and no CRF.

`peers.py` runs it in a separate environment.
The network is a TorchScript file, which is how TIAToolbox runs its own, or the int8 ONNX graph.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch
from tiatoolbox.models import IOSegmentorConfig, SemanticSegmentor
from tiatoolbox.models.models_abc import ModelABC
from torch.jit._freeze import optimize_for_inference
from torch.jit._serialization import load

MPP = 1.4


class Network(ModelABC):
    """The network in `path` as a TIAToolbox model that crops `halo` pixels from its outputs."""

    def __init__(self, path: Path, halo: int) -> None:
        super().__init__()
        self.halo = halo
        if path.suffix == ".onnx":
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            options.intra_op_num_threads = torch.get_num_threads()
            session = onnxruntime.InferenceSession(path, options)
            self.compute_scores = lambda batch: session.run(["scores"], {"rgb": batch.numpy()})[0]
        else:
            traced = optimize_for_inference(load(path))
            self.compute_scores = lambda batch: traced(batch).numpy()

    def forward(self, batch: torch.Tensor) -> np.ndarray:
        with torch.inference_mode():
            return torch.from_numpy(self.compute_scores(batch)).softmax(3).numpy()

    @staticmethod
    def infer_batch(model: Network, batch_data: torch.Tensor, *, device: str) -> np.ndarray:
        side = batch_data.shape[1]
        interior = slice(model.halo, side - model.halo)
        return np.stack(
            [cv2.resize(scores, (side, side))[interior, interior] for scores in model(batch_data)]
        )

    @staticmethod
    def postproc(image: np.ndarray) -> np.ndarray:
        return image.argmax(axis=-1).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("slide", "network", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--kept", type=int, default=2048, help="side of a patch's output")
    parser.add_argument("--halo", type=int, default=256)
    parser.add_argument("--loaders", type=int, default=0, help="more are slower on two cores")
    arguments = parser.parse_args()
    resolution = {"units": "mpp", "resolution": MPP}
    input_side = arguments.kept + 2 * arguments.halo
    config = IOSegmentorConfig(
        input_resolutions=[resolution],
        output_resolutions=[resolution],
        save_resolution=resolution,
        patch_input_shape=(input_side, input_side),
        patch_output_shape=(arguments.kept, arguments.kept),
        stride_shape=(arguments.kept, arguments.kept),
    )
    network = Network(arguments.network, arguments.halo)
    segmentor = SemanticSegmentor(
        network, batch_size=1, num_workers=arguments.loaders, verbose=False
    )
    segmentor.run(
        [arguments.slide],
        ioconfig=config,
        patch_mode=False,
        save_dir=arguments.out,
        output_type="zarr",
    )


if __name__ == "__main__":
    main()
