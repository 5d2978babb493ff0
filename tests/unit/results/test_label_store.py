"""What QuPath (through JZarr) and napari-ome-zarr need of a store."""

import json
import shutil
import zlib

import numpy as np
import pytest
import zarr
from ome_zarr_models.v04.image import Image as OmeImage
from support.small_results import STORED_DIRECTORY

from pathseg.inference.classes import build_classes
from pathseg.results.label_store import LabelStore
from pathseg.utils.geometry import PixelBox, Spacing

BLOCK = PixelBox(left=1024, top=0, right=1100, bottom=70)
LABELS = np.random.default_rng(0).integers(0, 3, BLOCK.shape, np.uint8)


@pytest.fixture
def store_path(tmp_path):
    path = tmp_path / "labels.ome.zarr"
    box = PixelBox(right=1100, bottom=70)
    store = LabelStore.create(
        path, box, mpp=Spacing(2, 3), chunk_size=512, classes=build_classes(["a", "b"])
    )
    store.write(BLOCK, LABELS)
    store.build_pyramid([BLOCK], map)
    return path


def test_store_is_plain_zarr_2_with_a_codec_of_jzarr(store_path):
    metadata = json.loads((store_path / "0/.zarray").read_text())
    assert metadata["zarr_format"] == 2
    assert metadata["compressor"] == {"id": "zlib", "level": 2}
    assert metadata["dimension_separator"] == "/"
    assert metadata["filters"] is None
    chunk = np.frombuffer(zlib.decompress((store_path / "0/0/2").read_bytes()), metadata["dtype"])
    np.testing.assert_array_equal(chunk.reshape(metadata["chunks"])[:, :76], LABELS)
    assert LabelStore.open(store_path).list_written_chunks() == [BLOCK]


def test_root_is_a_visible_ngff_image(store_path):
    group = zarr.open_group(store_path, mode="r")
    attributes = OmeImage.from_zarr(group).attributes
    assert attributes.multiscales[0].datasets[1].coordinateTransformations[0].scale == [6, 4]
    assert attributes.omero.channels[0].window.end == 2
    assert "image-label" not in group.attrs
    assert [row["name"] for row in group.attrs["pathseg"]["classes"]] == ["a", "b"]
    np.testing.assert_array_equal(group["1"][:, 512:], LABELS[::2, ::2])


def test_altered_chunk_fails_its_checksum(store_path):
    chunk_path = store_path / "0/0/2"
    content = bytearray(chunk_path.read_bytes())
    content[200] ^= 1
    chunk_path.write_bytes(content)
    with pytest.raises(RuntimeError):
        LabelStore.open(store_path).read(BLOCK)


def test_zarr_3_store_can_be_erased(tmp_path):
    stored_path = STORED_DIRECTORY / "result-0.3/labels.ome.zarr"
    path = shutil.copytree(stored_path, tmp_path / stored_path.name)
    store = LabelStore.open(path, writable=True)
    assert store.list_written_chunks() == [store.box]
    assert store.read(store.box).any()
    store.write(store.box, np.zeros(store.box.shape, np.uint8))
    assert not zarr.open_array(path / "0", mode="r")[:].any()
