"""The mapping from mask values, colours and annotation names to a model's classes."""

from collections.abc import Iterable, Sequence
from copy import copy

from pathseg.data.partial_labels import LabelSets, parse_partial_label
from pathseg.errors import Parameter, UsageError
from pathseg.settings.error_messages import suggest_choice
from pathseg.settings.schema import DatasetSettings, LabelSettings
from pathseg.slides.annotations import UNCLASSIFIED, has_ignore_suffix

UNANNOTATED = 255  # the class index of a pixel that is neither trained on nor scored
IGNORE = "ignore"  # the name that maps to UNANNOTATED
DEFAULT_VALUE_NAMES = ["background", "foreground"]


class ClassMapping:
    """Maps the names of labels to class indices, after `settings.rename`, ignoring letter case.

    `class_names` are the model's. `value_names` name the mask values 0, 1, ..., and may differ from
    them. A colour's name is "#rrggbb". If `label_sets` is set, a name may also be a partial label,
    such as "stroma|fat" or "not tumour", whose index follows those of the classes.
    """

    def __init__(
        self, settings: LabelSettings, value_names: Sequence[str], class_names: Sequence[str] = ()
    ) -> None:
        self.settings = settings
        self.value_names = list(value_names)
        self.class_names = list(class_names)
        self.label_sets: LabelSets | None = None
        self._renames = {old.casefold(): new for old, new in settings.rename.items()}
        self.uses_colours = any(name.startswith("#") for name in (*self._renames, *value_names))

    def apply_dataset_settings(
        self, dataset_settings: DatasetSettings, *, value_names: Sequence[str]
    ) -> ClassMapping:
        """Return the mapping of one data set of a mixture onto the same classes.

        `value_names` name the values of that data set's masks, from 0.
        """
        overrides = {
            "rename": self.settings.rename | dataset_settings.rename,
            "outside": dataset_settings.outside or self.settings.outside,
        }
        settings = self.settings.model_copy(update=overrides)
        mapping = ClassMapping(settings, value_names, self.class_names)
        mapping.label_sets = self.label_sets
        return mapping

    def derive_classes(self, label_names: Iterable[str]) -> ClassMapping:
        """Return a copy whose classes are the renamed, distinct and not ignored `label_names`.

        If `settings.outside` is not among them, it becomes the first class.
        """
        resolved_names = [self._resolve_name(name) for name in label_names]
        class_names = [name for name in resolved_names if name]
        outside = self.settings.outside
        if outside and outside.casefold() not in map(str.casefold, class_names):
            class_names.insert(0, outside)
        first_spellings: dict[str, str] = {}
        for name in class_names:
            first_spellings.setdefault(name.casefold(), name)
        derived = copy(self)
        derived.class_names = list(first_spellings.values())
        return derived

    def get_value_name(self, value: int) -> str | None:
        """Return the label name of the mask value `value`, or None if it has no name."""
        if str(value) in self._renames:
            return str(value)
        if value == UNANNOTATED:
            return IGNORE
        return self.value_names[value] if 0 <= value < len(self.value_names) else None

    def get_class_index(self, label_name: str) -> int:
        """Return the class of `label_name`, from 0, or UNANNOTATED. Raises `UsageError` if none."""
        class_name = self._resolve_name(label_name)
        if class_name is None:
            return UNANNOTATED
        folded_names = [name.casefold() for name in self.class_names]
        if class_name.casefold() not in folded_names:
            class_indices = parse_partial_label(class_name, self.class_names)
            if self.label_sets and class_indices:
                return self.label_sets.register(class_indices)
            rename = Parameter("labels.rename", f"{label_name}=CLASS")
            raise UsageError(
                t"class {class_name!r} is unknown. {suggest_choice(class_name, self.class_names)} "
                t"Pass {rename}, where CLASS may be {IGNORE!r}."
            )
        return folded_names.index(class_name.casefold())

    def is_declared_class(self, label_name: str) -> bool:
        """Tell whether the settings or the model make `label_name` a class, even a reserved one."""
        folded_name = label_name.casefold()
        if folded_name in self._renames:
            return self._renames[folded_name].casefold() != IGNORE
        declared_names = {name.casefold() for name in (*self.value_names, *self.class_names)}
        return folded_name in declared_names - {IGNORE}

    def _resolve_name(self, label_name: str) -> str | None:
        """Rename `label_name`; None if it is ignored, as QuPath's names that end in `*` are."""
        name = self._renames.get(label_name.casefold(), label_name)
        is_ignored = name.casefold() in {IGNORE, UNCLASSIFIED} or has_ignore_suffix(name)
        is_class = name.casefold() in map(str.casefold, self.class_names)
        return None if is_ignored and not is_class else name
