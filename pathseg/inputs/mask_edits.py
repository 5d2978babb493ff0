"""`qc-mask-edits.png`: the quality classes that a user has painted on a result's mask.

Unpainted pixels are `UserMask.UNSPECIFIED`. The file names its slide by fingerprint and scene.
"""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from pathseg.errors import ResultError
from pathseg.preprocessing.quality_mask import QualityClass, UserMask
from pathseg.results.file_names import QC_MASK_EDITS_PNG
from pathseg.results.run_identity import INPUT_FILE_KEY, get_run_identity
from pathseg.results.summary import Provenance
from pathseg.typing import UInt8Array
from pathseg.utils.atomic_files import open_atomic


def write_mask_edits(result_directory: Path, summary: Provenance, labels: UInt8Array) -> None:
    """Write the (H, W) `labels` as the edits of the input of `summary`."""
    metadata = PngInfo()
    metadata.add_text(INPUT_FILE_KEY, str(get_run_identity(summary)[INPUT_FILE_KEY]))
    with open_atomic(result_directory / QC_MASK_EDITS_PNG) as file:
        Image.fromarray(labels).save(file, "PNG", pnginfo=metadata, compress_level=1)


def read_mask_edits(result_directory: Path, summary: Provenance) -> UserMask | None:
    """Return the edits in `result_directory`; None if it has none for the input of `summary`."""
    path = result_directory / QC_MASK_EDITS_PNG
    if not path.is_file():
        return None
    message = f"{path}: the file is damaged. Delete it, and edit the mask again in the viewer."
    try:
        with Image.open(path) as image:
            labels = np.array(image)
            input_file = image.info[INPUT_FILE_KEY]
    except (OSError, KeyError) as error:
        raise ResultError(message) from error
    if labels.ndim != 2 or labels[labels != UserMask.UNSPECIFIED].max(initial=0) > max(
        QualityClass
    ):
        raise ResultError(message)
    is_same_input = input_file == get_run_identity(summary)[INPUT_FILE_KEY]
    return UserMask(path=path, labels=labels) if is_same_input else None


def apply_mask_edits(labels: UInt8Array, edits: UInt8Array) -> UInt8Array:
    """Return the (H, W) `labels` with the specified pixels of `edits`, which may have any size."""
    resized = cv2.resize(edits, labels.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.where(resized == UserMask.UNSPECIFIED, labels, resized)
