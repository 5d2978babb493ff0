"""Signatures, suffixes and names of file formats."""

from pathlib import Path

from pathseg.slides.errors import UnusableInputError

IMAGE_FORMATS = ["PNG", "JPEG", "BMP", "WEBP", "JPEG2000"]  # as Pillow names them
MASK_IMAGE_FORMATS = [*IMAGE_FORMATS, "GIF", "PPM"]  # public data sets have such masks
IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"BM")  # PNG, JPEG and BMP
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
NPY_SIGNATURE = b"\x93NUM"
OME_COMPANION_SUFFIX = ".ome"
MIRAX_SUFFIX = ".mrxs"  # the file itself is only a JPEG preview
UNSUPPORTED_FORMATS = {
    ".vsi": "Olympus VSI", ".isyntax": "Philips iSyntax", ".i2syntax": "Philips iSyntax",
    ".kfb": "KFBIO", ".sdpc": "Sqray SDPC", ".mds": "Motic MDS", ".mdsx": "Motic MDSX",
    ".tmap": "UNIC TMAP", ".lif": "Leica LIF", ".nd2": "Nikon ND2", ".oir": "Olympus OIR",
    ".ndpis": "Hamamatsu NDPIS", ".gif": "GIF", ".heic": "HEIC",
}  # fmt: skip
_SIGNATURE_BYTES = 4


def read_signature(path: Path) -> bytes:
    """Read the first four bytes of the file `path`, or all of a shorter file."""
    with path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES)


def build_unknown_format_error(suffix: str) -> UnusableInputError:
    """Build the error for a file that no reader supports. Its `suffix` may identify the format."""
    if format_name := UNSUPPORTED_FORMATS.get(suffix.lower()):
        return UnusableInputError(
            f"the file's format, {format_name}, is not supported. Export it as OME-TIFF."
        )
    return UnusableInputError(
        "the file is not a slide or image in a known format. If it should be, copy it again, "
        "or export it as TIFF."
    )
