import numpy as np
import pytest

from pathseg.inference.tiling import run_in_tiles


@pytest.mark.parametrize("shape", [(32, 32), (96, 224), (160, 64)])
@pytest.mark.parametrize(("margin", "stride"), [(0, 1), (0, 8), (8, 4)])
def test_tiles_reassemble_a_pointwise_network_exactly(shape, margin, stride):
    rgb = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)

    def run_network(batch):
        assert batch.shape == (1, 64, 64, 3)
        scored = np.s_[margin : 64 - margin : stride]
        return {"logits": batch[:, scored, scored].astype(np.float32)}

    maps = run_in_tiles(run_network, rgb, tile_size=64, margin=margin, max_stride=8)
    np.testing.assert_array_equal(maps["logits"], rgb[::stride, ::stride])
