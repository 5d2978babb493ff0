"""Distillation: a trained model's probabilities decide what the labels leave open."""

import torch
from torch import Tensor, nn

from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.tissue_dataset import TissueDataset
from pathseg.errors import UsageError
from pathseg.inference.bundle import Bundle
from pathseg.networks.architectures import build_network, combine_scores
from pathseg.networks.weights import load_weights, read_design
from pathseg.training.learner import enable_mixed_precision
from pathseg.training.losses import distribute_labels


class Teacher(nn.Module):
    """The frozen network of `bundle`, whose classes are read as labels of `dataset`.

    So a class may be renamed, or stand for several of the student's classes.
    """

    membership: Tensor

    def __init__(self, bundle: Bundle, dataset: TissueDataset) -> None:
        super().__init__()
        class_names = bundle.metadata.class_names
        self.network = build_network(read_design(bundle), class_count=len(class_names))
        load_weights(self.network, bundle, class_names)
        try:
            label_indices = [dataset.class_mapping.get_class_index(name) for name in class_names]
        except UsageError as error:
            raise UsageError(t"the teacher {bundle.name}: {error}") from error
        all_classes = dataset.label_sets.register(range(len(dataset.class_names)))
        rows = [all_classes if index == UNANNOTATED else index for index in label_indices]
        membership = torch.from_numpy(dataset.label_sets.build_membership_matrix()[rows])
        self.register_buffer("membership", membership.float(), persistent=False)
        self.requires_grad_(False).eval()

    def forward(self, image: Tensor, student_probabilities: Tensor) -> Tensor:
        """Return probabilities of the student's classes, shaped like `student_probabilities`.

        Those divide a teacher's class among the student's classes that it stands for.
        """
        with enable_mixed_precision(image.device):
            outputs = self.network(image, 1)
        outputs = {name: output.float() for name, output in outputs.items()}
        size = student_probabilities.shape[2:]
        logits = combine_scores(outputs["scores"], outputs.get("detail"), size)
        return distribute_labels(logits.softmax(1), self.membership, student_probabilities)
