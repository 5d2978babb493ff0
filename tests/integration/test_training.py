"""Training tissue models: end to end, and the gradients and export of each design."""

import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.datasets import make_blob_image, write_blob_dataset
from support.training import BLOB_TRAIN_SETTINGS, reduce_sample_sizes

import pathseg
from pathseg.inference.bundle import Bundle, load_bundle
from pathseg.inference.model import Model
from pathseg.inference.patch_classifier import split_into_patches
from pathseg.networks.architectures import normalise_pixels
from pathseg.progress import CancelledError, ProgressListener
from pathseg.settings.loading import load_settings
from pathseg.training.driver import train_bundle
from pathseg.training.onnx.export import export_graphs
from pathseg.training.tissue.plan import TissueTrainingPlan
from pathseg.training.tissue.task import TissueTask
from pathseg.utils.process_state import preserve_process_state

pytestmark = [pytest.mark.needs_torch, pytest.mark.slow]

# Restaining would hide the darkness that the classes differ in.
SHALLOW_TRAIN_SETTINGS = BLOB_TRAIN_SETTINGS | {"coarsest_stride": 8, "restain_share": 0}


class RecordingListener(ProgressListener):
    """Records the progress of each training step, and stops the training at a given progress."""

    def __init__(self, *, interrupt_at=np.inf, cancel_at=np.inf):
        super().__init__()
        self.fractions = []
        self._interrupt_at = interrupt_at
        self._cancel_at = cancel_at

    def on_phase_progress(self, phase, fraction):
        if phase.startswith("training"):
            self.fractions.append(fraction)
            if fraction >= self._interrupt_at:
                raise KeyboardInterrupt
            if fraction >= self._cancel_at:
                self.cancel()


@pytest.fixture(scope="module", autouse=True)
def short_training():
    with pytest.MonkeyPatch.context() as monkeypatch, preserve_process_state():
        reduce_sample_sizes(monkeypatch)
        yield


@pytest.fixture(scope="module")
def resumed_training(tmp_path_factory):
    """A data set, a model whose training was interrupted once, and the second run's listener."""
    directory = tmp_path_factory.mktemp("training")
    dataset = write_blob_dataset(directory)
    model = directory / "model"
    settings = load_settings(mpp=1, train=SHALLOW_TRAIN_SETTINGS | {"minutes": 1, "steps": 200})
    test_image = directory / "5.png"
    test_image_bytes = test_image.read_bytes()
    test_image.write_text("training must not open the test split")
    listener = RecordingListener()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("pathseg.training.trainer._CHECKPOINT_SECONDS", 2)
        with pytest.raises(KeyboardInterrupt):
            train_bundle(dataset, model, settings, RecordingListener(interrupt_at=0.6))
        train_bundle(dataset, model, settings, listener)
    test_image.write_bytes(test_image_bytes)
    return dataset, model, listener


def create_task(directory, config=None, **train_settings):
    settings = load_settings(config, mpp=1, train=BLOB_TRAIN_SETTINGS | train_settings)
    return TissueTask(TissueTrainingPlan.read(write_blob_dataset(directory), settings), settings)


def test_interrupted_training_resumes_from_its_checkpoint(resumed_training):
    _, _, listener = resumed_training
    assert min(listener.fractions) > 0.2


def test_training_publishes_a_complete_bundle(resumed_training):
    _, model, _ = resumed_training
    file_names = {path.name for path in model.iterdir()}
    assert {"curves.svg", "trust.json", "split.json", "model.toml"} < file_names
    assert "unfinished-model" not in file_names
    assert "| network | 0." in (model / "README.md").read_text()


def test_trained_model_is_accurate_on_the_test_split(resumed_training):
    dataset, model, _ = resumed_training
    scores = pathseg.evaluate(dataset, model=model, mpp=1)
    assert scores["classes"][1]["dice"] > 0.8
    assert scores["stages"][-1]["calibration_error"] < 0.1


def test_existing_model_is_kept_without_overwrite(resumed_training):
    dataset, model, _ = resumed_training
    with pytest.raises(pathseg.UsageError) as raised:
        pathseg.train(dataset, model, mpp=1)
    assert raised.value.parameter == "overwrite"


def test_fine_tuning_reorders_the_weights_of_classes(resumed_training, tmp_path, caplog):
    dataset, model, _ = resumed_training
    changes = {"minutes": 0.02, "start_from": model, "start_share": 1, "class_names": "dark,pale"}
    child = pathseg.train(dataset, tmp_path / "child", mpp=1, train=BLOB_TRAIN_SETTINGS | changes)
    parent_weights = load_file(model / "weights.safetensors")["scores.weight"]
    child_weights = load_file(child / "weights.safetensors")["scores.weight"]
    torch.testing.assert_close(child_weights, parent_weights.flip(0))
    warned_parameters = [getattr(record.msg, "parameter", None) for record in caplog.records]
    assert "train.minutes" in warned_parameters


def test_cancelled_training_resumes_at_the_next_step(tmp_path):
    dataset = write_blob_dataset(tmp_path)
    settings = load_settings(mpp=1, train=SHALLOW_TRAIN_SETTINGS | {"steps": 10})
    listeners = [RecordingListener(cancel_at=0.3), RecordingListener(cancel_at=0.5)]
    for listener in listeners:
        with pytest.raises(CancelledError):
            train_bundle(dataset, tmp_path / "model", settings, listener)
    assert [listener.fractions for listener in listeners] == [[0.1, 0.2, 0.3], [0.4, 0.5]]
    assert not (tmp_path / "model" / "model.toml").exists()
    assert sys.float_info.min / 2 > 0, "the caller's thread still flushes denormal numbers"


def test_patch_classifier_is_trained_through_its_crf(tmp_path):
    changes = {"minutes": 1, "steps": 150, "patch_size": 64, "mpp": 0.25}
    model = pathseg.train(
        write_blob_dataset(tmp_path),
        tmp_path / "model",
        config="ncrf",
        mpp=1,
        train=SHALLOW_TRAIN_SETTINGS | changes,
    )
    assert load_bundle(model).metadata.patch_size == 64
    pixels, mask = make_blob_image(9)
    result = pathseg.segment(pixels, tmp_path / "out", model=model, mpp=1)
    assert np.mean(result.labels[::2, ::2] == mask + 1) > 0.85
    assert "heatmap.png" in result.summary["files"]


def test_bundle_of_format_1_can_be_fine_tuned(tmp_path):
    task = create_task(tmp_path, start_from="epithelium")
    assert task.learner.inherited_names == set(task.learner.network.state_dict())
    assert task.build_metadata(has_int8=False).mpp == 1.4


DESIGNS = {
    "hcrf": {"detail_stride": 1, "learn_crf": "weights,compatibility", "coarsest_stride": 8},
    "multi-scale": {"coarsest_stride": 16, "encoder": "test_efficientnet"},
    "patch-classifier": {"encoder": "test_efficientnet"},
    "scribbles": {"encoder": "test_convnext"},
    "crf-as-layer": {"encoder": "test_vit"},
}


@pytest.fixture(scope="module", params=DESIGNS)
def untrained_design(request, tmp_path_factory):
    """The task of a preset, and a batch of two images with their masks."""
    task = create_task(tmp_path_factory.mktemp("design"), request.param, **DESIGNS[request.param])
    size = task.learner.network.tile_size or 128
    images, masks = zip(*(make_blob_image(seed, (size, size)) for seed in range(2)), strict=True)
    return task, np.stack(images), np.stack(masks)


def test_loss_has_a_gradient_for_every_weight(untrained_design):
    task, pixels, masks = untrained_design
    learner = task.learner.train()
    learner(normalise_pixels(pixels), torch.from_numpy(masks)).backward()
    parameters = dict(learner.network.named_parameters(prefix="network"))
    if learner.settings.learn_crf:
        parameters = {
            name: parameter
            for name, parameter in learner.named_parameters()
            if parameter.requires_grad
        }
    assert any(name.startswith("network.encoder.") for name in parameters)
    assert [name for name, parameter in parameters.items() if parameter.grad is None] == []
    assert all(parameter.grad.isfinite().all() for parameter in parameters.values())
    # A CRF's kernel depends only on differences of its features, so their biases have no effect.
    unused_names = {name for name, parameter in parameters.items() if not parameter.grad.any()}
    assert unused_names <= {"network.guide.bias", "network.features.bias"}


def test_crf_layers_learn_only_after_their_start_and_offsets_shift_the_logits(tmp_path):
    offset_name = create_task(tmp_path).plan.class_names[1]
    settings = {
        "crf_start": 0.5,
        "crf_layers": "dense",
        "learn_crf": "weights",
        "logit_offsets": {offset_name: -2},
    }
    learner = create_task(tmp_path, **settings).learner.train()
    pixels, mask = make_blob_image(0, (128, 128))
    image, masks = normalise_pixels(np.stack([pixels] * 2)), torch.from_numpy(np.stack([mask] * 2))
    for progress, has_gradient in ((0.4, False), (0.6, True)):
        learner(image, masks, progress).backward()
        assert (learner.dense.log_weight.grad is not None) == has_gradient

    bias = learner.network.scores.bias.detach().clone()
    learner.finalise_network([image])
    assert (learner.network.scores.bias - bias).tolist() == pytest.approx([0, -2])


def test_exported_graphs_compute_the_outputs_of_the_network(untrained_design, tmp_path):
    task, pixels, _ = untrained_design
    network = task.learner.network
    task.learner.finalise_network([normalise_pixels(pixels)])
    has_int8 = export_graphs(network, tmp_path, calibration_crops=pixels)
    assert has_int8 == (network.tile_size is None) == (tmp_path / "int8.onnx").exists()

    bundle = Bundle(tmp_path, task.build_metadata(has_int8=has_int8))

    def compute_output_pairs(image, precision):
        """Yield each output of the graph, with that of the torch network."""
        patch_size = network.design.patch_size
        batch = split_into_patches(image, patch_size) if patch_size else image[None]
        outputs = Model.from_bundle(bundle, precision).run_network(batch)
        for name, expected in network.eval()(normalise_pixels(batch)).items():
            yield outputs[name], expected.detach().permute(0, 2, 3, 1).numpy()

    other_image = pixels[1] if network.tile_size else make_blob_image(3, (192, 256))[0]
    for actual, expected in compute_output_pairs(other_image, "float32"):
        np.testing.assert_allclose(actual, expected, atol=2e-3)
    # On other images, the activations of an untrained network exceed the calibrated ranges.
    for actual, expected in compute_output_pairs(pixels[0], "int8"):
        assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.9


def test_teacher_labels_the_unannotated_pixels(resumed_training, tmp_path):
    """Without any label, the loss is lowest for the student that has the teacher's weights."""
    _, model, _ = resumed_training
    pixels = make_blob_image(9, (64, 64))[0][None]
    unannotated = torch.full((1, 64, 64), 255, dtype=torch.uint8)

    def compute_loss(**train_settings):
        learner = create_task(tmp_path, coarsest_stride=8, **train_settings).learner.eval()
        return learner(normalise_pixels(pixels), unannotated).item()

    assert compute_loss(start_from=model) == 0
    assert 0 < compute_loss(start_from=model, teacher=model) < 0.7 * compute_loss(teacher=model)


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({"mpp": 4}, "µm/px"),
        ({"class_names": "light,dark"}, "pale"),
        ({"teacher": "nuclei"}, "nuclei"),
    ],
)
def test_unsuitable_teacher_is_refused(resumed_training, tmp_path, changes, expected_text):
    with pytest.raises(pathseg.UsageError, match=expected_text):
        create_task(tmp_path, **({"teacher": resumed_training[1]} | changes))
