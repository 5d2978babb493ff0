import pytest

from pathseg.inference.bundle import find_bundle, list_shipped_bundles, load_bundle, write_metadata
from pathseg.inference.classes import build_classes
from pathseg.inference.metadata import (
    ExternalModelSpec,
    FieldOfViewResolution,
    ModelKind,
    ModelMetadata,
    MppResolution,
)


@pytest.mark.parametrize(
    ("model", "expected_kind"),
    [
        ("epithelium", ModelKind.SEGMENTER),
        ("vessels", ModelKind.SEGMENTER),
        ("nuclei", ModelKind.CELL_DETECTOR),
    ],
)
def test_kind_of_shipped_model(model, expected_kind):
    assert load_bundle(model).metadata.kind is expected_kind


def test_patch_classifier_sees_finer_pixels_than_it_labels():
    geometry = {"patch_size": 128, "stride": 32, "mpp": 2.0}
    metadata = load_bundle("epithelium").metadata.model_copy(update=geometry)
    assert metadata.kind is ModelKind.PATCH_CLASSIFIER
    assert metadata.resolution == MppResolution(network_mpp=0.5)


def test_fundus_model_is_scaled_by_its_field_of_view():
    metadata = load_bundle("vessels").metadata
    assert metadata.resolution == FieldOfViewResolution(metadata.field_diameter)
    assert metadata.resolution.length_unit == "px"


@pytest.mark.parametrize("model", list_shipped_bundles())
def test_written_metadata_parses_to_the_same_values(model, tmp_path):
    metadata = load_bundle(model).metadata
    write_metadata(metadata, tmp_path)
    assert load_bundle(tmp_path).metadata.model_dump() == metadata.model_dump()


def test_digest_does_not_depend_on_the_toml_layout(tmp_path):
    changes = {
        "classes": build_classes(['a "quoted"\\ name', "µ\n"]),
        "glass_class": None,
        "foreign": ExternalModelSpec(output="logits", class_axis=1, mean=(0.485, 1e-7, 1)),
    }
    metadata = load_bundle("epithelium").metadata.model_copy(update=changes)
    write_metadata(metadata, tmp_path)
    _, parsed_values = find_bundle(tmp_path)
    expected = ModelMetadata.model_validate(metadata.model_dump(exclude_none=True))
    assert ModelMetadata(**parsed_values).compute_digest(b"") == expected.compute_digest(b"")
