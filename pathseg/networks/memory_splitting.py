"""Running a function on overlapping parts of its input when the GPU runs out of memory."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pathseg.errors import Parameter, UsageError

type TensorFunction = Callable[..., Sequence[Tensor]]

_BATCH_AXIS = 0
_ROW_AXIS = 2
_COLUMN_AXIS = 3


class MemorySplitter:
    """Halves an input recursively until it fits. Later calls skip sizes that have failed.

    Parameters
    ----------
    halo : int
        The pixels of context that each part reads beyond its cut.
    alignment : int
        Each part starts at a multiple of this many pixels.
    """

    def __init__(self, *, halo: int, alignment: int) -> None:
        self._halo = math.ceil(halo / alignment) * alignment
        self._alignment = alignment
        self._min_failed_pixels = math.inf

    def run(self, function: TensorFunction, *inputs: Tensor) -> Sequence[Tensor]:
        """Return `function(*inputs)`. All tensors are (N, C, H, W); outputs may be coarser."""
        image_count, _, height, width = inputs[0].shape
        pixel_count = image_count * height * width
        if image_count > 1:
            axis = _BATCH_AXIS
            halo = 0
            cut = image_count // 2
        else:
            axis = _ROW_AXIS if height > width else _COLUMN_AXIS
            halo = self._halo
            cut = max(height, width) // 2 // self._alignment * self._alignment
        can_split = halo < cut
        if pixel_count < self._min_failed_pixels or not can_split:
            try:
                return function(*inputs)
            except torch.OutOfMemoryError:
                self._min_failed_pixels = min(self._min_failed_pixels, pixel_count)
            torch.cuda.empty_cache()  # outside the handler, whose traceback holds the tensors
        if not can_split:
            raise UsageError(
                t"the GPU has too little free memory. Free some, or pass "
                t"{Parameter('device', 'cpu')}."
            )
        return self._run_halves(function, inputs, axis=axis, cut=cut, halo=halo)

    def _run_halves(
        self, function: TensorFunction, inputs: Sequence[Tensor], *, axis: int, cut: int, halo: int
    ) -> list[Tensor]:
        """Run `function` on each side of `cut`, and concatenate the outputs without the halos."""
        head_length = cut + halo
        tail_start = cut - halo
        tail_length = inputs[0].shape[axis] - tail_start
        heads = self.run(function, *(tensor.narrow(axis, 0, head_length) for tensor in inputs))
        tails = self.run(
            function, *(tensor.narrow(axis, tail_start, tail_length) for tensor in inputs)
        )
        outputs = []
        for head, tail in zip(heads, tails, strict=True):
            output_cut = cut * head.shape[axis] // head_length
            output_halo = halo * head.shape[axis] // head_length
            kept_head = head.narrow(axis, 0, output_cut)
            kept_tail = tail.narrow(axis, output_halo, tail.shape[axis] - output_halo)
            outputs.append(torch.cat([kept_head, kept_tail], axis))
        return outputs
