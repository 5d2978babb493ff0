"""The format-independent description of an open slide, which every reader returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from pathseg.utils.geometry import PixelBox, Spacing

RGB_PIXEL_FORMAT = "8-bit RGB"

type TileReader = Callable[[PixelBox, int], NDArray[Any] | None]
type PlaneOpener = Callable[[], Slide]


@dataclass(frozen=True, slots=True, kw_only=True)
class Level:
    """One stored resolution of a slide.

    Attributes
    ----------
    box : PixelBox
        The extent, in this level's pixels.
    downsample : Spacing
        The size of a pixel, in level-0 pixels.
    tile : PixelBox or None
        The first cell of the tile grid, or None if `read_tile` accepts any box.
    read_tile : callable
        ``read_tile(cell, shrink)`` returns the (h, w, channels) pixels of one cell of the tile
        grid, `shrink` times smaller, or None where nothing was scanned. It is thread-safe, and
        raises `DamagedTileError` for a tile that cannot be decoded.
    shrink_factors : tuple of int
        The values of `shrink` that the decoder supports.
    """

    box: PixelBox
    downsample: Spacing
    tile: PixelBox | None
    read_tile: TileReader
    shrink_factors: tuple[int, ...] = (1,)


@dataclass(frozen=True, slots=True)
class ChannelFormat:
    """The channel count and NumPy dtype name of pixels that are not read as 8-bit RGB."""

    count: int
    dtype: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Slide:
    """An open focal plane of one scene: its levels and its metadata. It is a context manager."""

    format: str
    levels: list[Level]  # finest first
    channels: ChannelFormat | None = None  # None for 8-bit RGB
    is_plain_image: bool = False  # such as a PNG file, as opposed to a scanner's tiles
    stated_mpp: Spacing | None = None  # µm per level-0 pixel, as in the file; may be implausible
    icc_profile: bytes | None = None
    warnings: list[str] = field(default_factory=list)
    origin: tuple[int, int] = (0, 0)  # (x, y) of the scanned area, on the scanner's whole canvas
    orientation: int = 1  # the declared TIFF or EXIF Orientation, 1 to 8; it is never applied
    close: Callable[[], None] = lambda: None

    # `open_slide` sets the remaining fields.
    scene_index: int = 0
    scene_count: int = 1
    plane_index: int = 0  # of the focal plane, in the order of `Scene.planes`
    plane_count: int = 1
    name: str = ""  # of the input, for messages
    reopen: PlaneOpener | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a call of `reopen`, so that another process opens the file for itself."""
        return self.reopen, ()

    @property
    def box(self) -> PixelBox:
        """The scanned area, in level-0 pixels."""
        return self.levels[0].box

    @property
    def scene_name(self) -> str:
        """The scene's name in outputs, such as "scene-1"."""
        return format_scene_name(self.scene_index)

    @property
    def pixel_format(self) -> str:
        """A description such as "8-bit RGB" or "2-channel uint16"."""
        if self.channels is None:
            return RGB_PIXEL_FORMAT
        return f"{self.channels.count}-channel {self.channels.dtype}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True, slots=True, kw_only=True)
class Scene:
    """One image of a file, as its header describes it. It holds no open file.

    `box` is its extent at level 0. Each of `planes` opens one focal plane, or raises
    `UnusableInputError`; all planes have the same extent.
    """

    box: PixelBox
    planes: Sequence[PlaneOpener]
    paths: Sequence[Path] = ()  # in a multi-file OME-TIFF data set, the files that hold it

    @classmethod
    def from_sole_plane(cls, open_plane: PlaneOpener) -> Self:
        """Describe a file's only scene. Its `box` is a placeholder, which is never compared."""
        return cls(box=PixelBox(right=1, bottom=1), planes=[open_plane])


def format_scene_name(scene_index: int) -> str:
    """Return the name of a scene in outputs. The name in a header can identify a patient."""
    return f"scene-{scene_index + 1}"
