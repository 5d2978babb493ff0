"""The downsample of a pyramid level, from its size or from its declared pixel size."""

from pathseg.utils.geometry import PixelBox, Spacing

_INTEGER_TOLERANCE = 0.01  # relative


def infer_downsample(finest: PixelBox, level: PixelBox) -> Spacing:
    """Infer the downsample of `level` from its size and that of the `finest` level.

    Sizes are rounded when stored, so a ratio of 4.0002 means 4.
    """
    integer_ratio = round(max(finest.shape) / max(level.shape))
    sides = zip(finest.shape, level.shape, strict=True)
    if all(abs(finest_side / integer_ratio - side) < 1 for finest_side, side in sides):
        return Spacing(integer_ratio, integer_ratio)
    return Spacing(finest.width / level.width, finest.height / level.height)


def compute_downsample(finest: PixelBox, level: PixelBox, *, declared: Spacing | None) -> Spacing:
    """Return `declared`, a ratio of pixel sizes, if `level` is padded; else infer from sizes."""
    if declared:
        x = _round_if_close(declared.x)
        y = _round_if_close(declared.y)
        paddings = (level.width - finest.width / x, level.height - finest.height / y)
        if min(paddings) > -1 and max(paddings) >= 1:
            return Spacing(x, y)
    return infer_downsample(finest, level)


def _round_if_close(ratio: float) -> float:
    return round(ratio) if abs(ratio - round(ratio)) < _INTEGER_TOLERANCE * ratio else ratio
