"""Partial labels: a pixel's class is known only to be one of a set, such as "stroma|fat".

A mask holds one index per pixel. The indices below the class count are the classes themselves, and
the following ones stand for the sets, in the order in which `LabelSets` has registered them.
"""

from collections.abc import Collection, Sequence, Set

import numpy as np
from numpy.typing import NDArray

from pathseg.errors import UsageError
from pathseg.typing import UInt8Array

_INDEX_COUNT = 256
_MAX_LABEL_COUNT = _INDEX_COUNT - 1  # the last index means unannotated
_NEGATION_PREFIX = "not "
_SEPARATOR = "|"


def parse_partial_label(name: str, class_names: Sequence[str]) -> set[int]:
    """Return the indices of the classes that `name` allows; empty if it names any other class.

    >>> parse_partial_label("Stroma | fat", ["tumour", "stroma", "fat"])
    {1, 2}
    >>> parse_partial_label("not stroma", ["tumour", "stroma", "fat"])
    {0, 2}
    """
    index_by_name = {class_name.casefold(): index for index, class_name in enumerate(class_names)}
    folded_name = name.casefold()
    parts = [part.strip() for part in folded_name.removeprefix(_NEGATION_PREFIX).split(_SEPARATOR)]
    if not all(part in index_by_name for part in parts):
        return set()
    class_indices = {index_by_name[part] for part in parts}
    if folded_name.startswith(_NEGATION_PREFIX):
        return set(range(len(class_names))) - class_indices
    return class_indices


class LabelSets:
    """The classes that each label index allows. The first `class_count` allow one class each."""

    def __init__(self, class_count: int) -> None:
        self.class_count = class_count
        self._sets = [frozenset({class_index}) for class_index in range(class_count)]

    @property
    def has_partial_labels(self) -> bool:
        """Whether any label allows several classes."""
        return len(self._sets) > self.class_count

    def register(self, class_indices: Collection[int]) -> int:
        """Return the label index of the set `class_indices`. Adding a set is not thread-safe."""
        label_set = frozenset(class_indices)
        if label_set not in self._sets:
            if len(self._sets) == _MAX_LABEL_COUNT:
                raise UsageError(
                    f"the labels name over {_MAX_LABEL_COUNT} sets of classes. Merge some."
                )
            self._sets.append(label_set)
        return self._sets.index(label_set)

    def get_classes(self, label_index: int) -> frozenset[int]:
        """Return the classes that `label_index` allows."""
        return self._sets[label_index]

    def build_membership_matrix(self) -> NDArray[np.bool_]:
        """Return whether each label, by row, allows each class, by column."""
        return np.array(
            [[index in label_set for index in range(self.class_count)] for label_set in self._sets]
        )

    def build_decision_tables(self, class_indices: Set[int]) -> tuple[UInt8Array, UInt8Array]:
        """Return two lookup tables of label indices, which decide for or against `class_indices`.

        Both change only the partial labels that allow some of those classes and some others. The
        first keeps those classes, and the second the others. Either may register further sets.
        """
        selection = np.arange(_INDEX_COUNT, dtype=np.uint8)
        exclusion = selection.copy()
        for label_index, label_set in enumerate(self._sets.copy()):
            if label_set & class_indices and label_set - class_indices:
                selection[label_index] = self.register(label_set & class_indices)
                exclusion[label_index] = self.register(label_set - class_indices)
        return selection, exclusion

    def resolve(self, labels: UInt8Array, predicted: UInt8Array) -> UInt8Array:
        """Replace the partial ones of `labels` by classes, so that `predicted` can be scored.

        A partial label becomes the predicted class if it allows that, and else its first class.
        """
        if not self.has_partial_labels:
            return labels
        table = np.repeat(np.arange(_INDEX_COUNT, dtype=np.uint8)[:, None], _INDEX_COUNT, axis=1)
        for label_index, label_set in enumerate(self._sets):
            table[label_index] = min(label_set)
            table[label_index, list(label_set)] = list(label_set)
        return table[labels, predicted]
