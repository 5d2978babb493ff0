"""Model-labelled nuclei, from the teacher or the parent of a training."""

from collections.abc import Sequence

import cv2
import numpy as np

from pathseg.cells.classification import compute_softmax
from pathseg.cells.outlines import rasterise_outlines
from pathseg.data.cell_examples import PseudoLabeller, PseudoLabels
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.inference.bundle import Bundle
from pathseg.inference.model import Model
from pathseg.methods.nuclei.network import extract_nuclei, predict_nucleus_maps
from pathseg.settings.schema import CellSettings
from pathseg.typing import RgbImage
from pathseg.utils.geometry import PixelBox

_MIN_CLASS_PROBABILITY = 0.7


def create_pseudo_labeller(bundle: Bundle, class_names: Sequence[str]) -> PseudoLabeller:
    """Return a function that labels the nuclei of an image with the cell model `bundle`.

    A nucleus gets a class only if that is one of `class_names`, and the model is confident of it.
    """
    model = Model.from_bundle(bundle, "int8")
    model_mpp = model.metadata.label_pixel_size
    settings = model.metadata.cells or CellSettings()
    index_by_name = {name.casefold(): index for index, name in enumerate(class_names)}
    class_table = np.array(
        [index_by_name.get(name.casefold(), UNANNOTATED) for name in model.metadata.class_names]
    )

    def label_nuclei(rgb: RgbImage, mpp: float) -> PseudoLabels:
        model_shape = PixelBox.from_shape(rgb.shape).resize_by(mpp / model_mpp).shape
        resized = cv2.resize(rgb, model_shape[::-1], interpolation=cv2.INTER_AREA)
        nuclei = extract_nuclei(predict_nucleus_maps(model, resized), settings, model_mpp)
        xy_scale = np.divide(rgb.shape[:2], model_shape)[::-1]
        instance_ids = rasterise_outlines(nuclei.outlines * xy_scale, rgb.shape)
        class_by_id = np.full(len(nuclei.outlines) + 1, UNANNOTATED, np.uint8)
        if nuclei.scores is not None:
            is_confident = compute_softmax(nuclei.scores).max(axis=1) >= _MIN_CLASS_PROBABILITY
            class_by_id[1:][is_confident] = class_table[nuclei.scores[is_confident].argmax(axis=1)]
        return PseudoLabels(instance_ids, class_by_id[instance_ids])

    return label_nuclei
