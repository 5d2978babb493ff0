"""The training loop, with a learning curve, a checkpoint every minute, and resumption."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pathseg.data.augmentation.geometry import Crop
from pathseg.data.samplers.base import CropSampler, join_crops_2x2
from pathseg.data.samplers.prefetching import prefetch_batches
from pathseg.errors import Parameter, UsageError
from pathseg.metrics.overlap import compute_mean_dice, count_overlap
from pathseg.networks.architectures import normalise_pixels
from pathseg.progress import CancelledError, ProgressListener
from pathseg.training.checkpoints import load_checkpoint, save_checkpoint
from pathseg.training.learner import Learner
from pathseg.training.learning_curves import CurvePoint
from pathseg.training.time_budget import TimeBudget
from pathseg.typing import RgbImage
from pathseg.utils.resource_limits import get_core_limit

_CPU_SHARD_COUNT = 2  # these small layers scale badly over cores, while half-batches scale well
_WARM_UP_FRACTION = 0.03
_INITIAL_RATE_FACTOR = 0.01
_SCARCE_DATA_ENCODER_RATE_FACTOR = 0.3  # a few images would soon overwrite pretrained weights
_CRF_RATE_FACTOR = 5  # the CRFs' few parameters must move much further than a weight
_CHECKPOINT_SECONDS = 60
_CURVE_POINT_COUNT = 20
_MIN_CURVE_INTERVAL_SECONDS = 10
_MAX_STATISTICS_BATCHES = 20


class Trainer:
    """Optimises a learner.

    On the CPU, each batch is split into shards, which threads process in parallel. On a GPU, a
    batch is one shard, which worker processes draw ahead of time.

    Parameters
    ----------
    learner : Learner
    sampler : CropSampler
        The source of training batches.
    validation_crops : (pixels, targets)
        Fixed crops, on which the learning curve is measured.
    checkpoint_path : Path
        Where the state is saved. If the file exists, training resumes from it.
    device : torch.device
    worker_count : int
        The number of processes that draw batches for a GPU.
    """

    def __init__(
        self,
        learner: Learner,
        sampler: CropSampler,
        validation_crops: Crop,
        checkpoint_path: Path,
        *,
        device: torch.device,
        worker_count: int,
    ) -> None:
        self._device = device
        self._worker_count = worker_count
        self._shard_count = _CPU_SHARD_COUNT if device.type == "cpu" else 1
        self._learner = learner
        self._settings = learner.settings
        self._sampler = sampler
        self._validation_crops = validation_crops
        self._checkpoint_path = checkpoint_path
        learner.move_to(device)
        learner.train()
        self._inherited_weights = {
            name: parameter.detach().clone()
            for name, parameter in learner.network.named_parameters()
            if name in learner.inherited_names
        }
        crf_parameters = [
            parameter
            for name, parameter in learner.named_parameters()
            if parameter.requires_grad and not name.startswith("network.")
        ]
        self._parameters = [*learner.network.parameters(), *crf_parameters]
        self._optimiser = self._create_optimiser(crf_parameters)
        self.history: list[CurvePoint] = []
        self.step_count = 0
        if checkpoint_path.exists():
            self.history = load_checkpoint(checkpoint_path, learner, self._optimiser)
            self.step_count = self.history[-1].step

    @property
    def elapsed_seconds(self) -> float:
        """The training time up to the last point of the learning curve."""
        return self.history[-1].seconds if self.history else 0.0

    def fit(self, budget: TimeBudget, listener: ProgressListener) -> None:
        """Train for the time that `budget` allows or, if it is set, for `settings.steps`.

        If `listener` cancels, a checkpoint of the last step is saved first.
        """
        _configure_thread()
        checkpoint_seconds = self.elapsed_seconds
        start_time = time.monotonic() - self.elapsed_seconds
        curve_interval = self._choose_curve_interval(budget)
        progress = self._compute_progress(budget, self.elapsed_seconds)
        losses: list[float] = []
        with (
            self._open_shard_source() as get_shard,
            ThreadPoolExecutor(self._shard_count, initializer=_configure_thread) as pool,
        ):
            while progress < 1:
                losses.append(self._run_step(pool, get_shard, progress))
                seconds = time.monotonic() - start_time
                progress = self._compute_progress(budget, seconds)
                is_finished = progress >= 1
                is_point_due = not self.history or seconds - self.elapsed_seconds > curve_interval
                if is_point_due or is_finished:
                    self._record_curve_point(pool, seconds, losses)
                    losses = []
                    next_point_seconds = seconds + curve_interval
                    if next_point_seconds - checkpoint_seconds > _CHECKPOINT_SECONDS or is_finished:
                        self._save_checkpoint()
                        checkpoint_seconds = seconds
                listener.on_phase_progress(self._describe_phase(), min(progress, 1))
                try:
                    listener.raise_if_cancelled()
                except CancelledError:
                    if losses:
                        self._record_curve_point(pool, seconds, losses)
                    self._save_checkpoint()
                    raise

    def finalise_weights(self) -> None:
        """Blend in the inherited weights, update the batch statistics, and evaluate on the CPU."""
        # The mean of the weights of two trainings often generalises better than either.
        for name, inherited_weight in self._inherited_weights.items():
            parameter = self._learner.network.get_parameter(name)
            parameter.detach().lerp_(inherited_weight, self._settings.start_share)
        batch_count = min(self.step_count // 4 + 1, _MAX_STATISTICS_BATCHES)
        self._learner.finalise_network(
            self._upload_pixels(self._draw_shard(self.step_count + 1, index)[0])
            for index in range(batch_count)
        )
        self._learner.move_to(torch.device("cpu"))
        self._learner.eval()

    def _create_optimiser(self, crf_parameters: list[nn.Parameter]) -> torch.optim.AdamW:
        """Group the parameters by learning rate factor, and by whether weight decay applies."""
        encoder_factor = self._settings.encoder_rate
        if encoder_factor is None:
            protects_encoder = self._sampler.is_scarce and self._settings.pretrained
            encoder_factor = _SCARCE_DATA_ENCODER_RATE_FACTOR if protects_encoder else 1
        parameters_by_group = defaultdict(list)
        for name, parameter in self._learner.network.named_parameters():
            rate_factor = encoder_factor if "encoder." in name else 1
            has_decay = parameter.ndim > 1
            parameters_by_group[rate_factor, has_decay].append(parameter)
        parameters_by_group[_CRF_RATE_FACTOR, False] += crf_parameters
        groups = [
            {
                "params": parameters,
                "rate_factor": rate_factor,
                "weight_decay": self._settings.weight_decay if has_decay else 0.0,
            }
            for (rate_factor, has_decay), parameters in parameters_by_group.items()
        ]
        return torch.optim.AdamW(groups, fused=True)

    def _choose_curve_interval(self, budget: TimeBudget) -> float:
        """Return the seconds between points of the learning curve. Checkpoints fall on points."""
        seconds_per_step = self.elapsed_seconds / max(1, self.step_count)
        interval = budget.compute_training_seconds(seconds_per_step) / _CURVE_POINT_COUNT
        return min(max(interval, _MIN_CURVE_INTERVAL_SECONDS), _CHECKPOINT_SECONDS / 2)

    def _compute_progress(self, budget: TimeBudget, seconds: float) -> float:
        """Return the completed fraction of the training after `seconds`. It may exceed 1."""
        if self._settings.steps:
            return self.step_count / self._settings.steps
        return seconds / budget.compute_training_seconds(seconds / max(1, self.step_count))

    def _describe_phase(self) -> str:
        point = self.history[-1]
        return f"training, loss {point.training_loss:.3f}, val Dice {point.validation_dice:.3f}"

    @contextmanager
    def _open_shard_source(self) -> Iterator[Callable[[int], Crop]]:
        """Yield a function that returns the shard of a given index for the current step."""
        if self._shard_count > 1:
            yield lambda shard_index: self._draw_shard(self.step_count, shard_index)
            return
        with prefetch_batches(
            lambda step: self._draw_shard(step, 0),
            first_step=self.step_count,
            worker_count=self._worker_count,
        ) as batches:
            yield lambda _: next(batches)

    def _run_step(
        self, pool: ThreadPoolExecutor, get_shard: Callable[[int], Crop], progress: float
    ) -> float:
        """Take one optimiser step, with linear warm-up and decay, and return the mean loss."""

        def compute_loss_and_gradients(shard_index: int) -> tuple[Tensor, ...]:
            pixels, targets = get_shard(shard_index)
            image = self._upload_pixels(pixels)
            loss = self._learner(image, torch.from_numpy(targets).to(self._device), progress)
            gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
            return loss.detach(), *gradients

        schedule_factor = min(_INITIAL_RATE_FACTOR + progress / _WARM_UP_FRACTION, 1 - progress)
        learning_rate = self._settings.learning_rate * schedule_factor
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate * group["rate_factor"]
        shard_results = pool.map(compute_loss_and_gradients, range(self._shard_count))
        loss_sum, *gradient_sums = (
            sum(others, first) for first, *others in zip(*shard_results, strict=True)
        )
        if not loss_sum.isfinite():
            raise UsageError(
                t"the training loss has diverged. Lower {Parameter('train.learning_rate')}."
            )
        for parameter, gradient in zip(self._parameters, gradient_sums, strict=True):
            # The fused optimiser assumes that a gradient has the memory layout of its parameter.
            has_layout = gradient.stride() == parameter.stride()
            parameter.grad = gradient if has_layout else torch.empty_like(parameter).copy_(gradient)
        self._optimiser.step()
        self.step_count += 1
        return loss_sum.item() / self._shard_count

    def _draw_shard(self, step: int, shard_index: int) -> Crop:
        """Return images and their targets, determined by the seed and the arguments."""
        settings = self._settings
        network = self._learner.network
        rng = np.random.default_rng([settings.seed, step, shard_index])
        pixels, targets = self._sampler.draw_batch(
            rng, crop_count=settings.batch_size // self._shard_count, crop_size=settings.crop_size
        )
        is_fully_convolutional = not (network.tile_size or network.design.patch_size)
        is_odd = (step * self._shard_count + shard_index) % 2
        if is_odd and len(pixels) % 4 == 0 and is_fully_convolutional:
            pixels = join_crops_2x2(pixels)
            targets = join_crops_2x2(targets)
        return pixels, targets

    def _upload_pixels(self, pixels: RgbImage) -> Tensor:
        return normalise_pixels(torch.from_numpy(pixels).to(self._device))

    def _record_curve_point(
        self, pool: ThreadPoolExecutor, seconds: float, losses: list[float]
    ) -> None:
        dice = self._compute_validation_dice(pool)
        self.history.append(CurvePoint(self.step_count, seconds, float(np.mean(losses)), dice))

    def _compute_validation_dice(self, pool: ThreadPoolExecutor) -> float:
        @torch.no_grad()
        def classify_shard(pixels: RgbImage) -> Tensor:
            return self._learner.classify(self._upload_pixels(pixels)).to("cpu", torch.uint8)

        pixels, targets = self._validation_crops
        self._learner.eval()
        shards = np.array_split(pixels, self._shard_count)
        predicted = torch.cat(list(pool.map(classify_shard, shards))).numpy()
        self._learner.train()
        labels = targets.reshape(*predicted.shape, -1)[..., 0]  # cell targets have more channels
        truth = self._learner.resolve_truth(labels, predicted)
        return compute_mean_dice(count_overlap(predicted, truth, self._learner.class_count))

    def _save_checkpoint(self) -> None:
        save_checkpoint(self._checkpoint_path, self._learner, self._optimiser, self.history)


def _configure_thread() -> None:
    torch.set_num_threads(max(1, get_core_limit() // _CPU_SHARD_COUNT))
    torch.set_flush_denormal(True)
