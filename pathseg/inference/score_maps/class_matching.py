"""Reconciling the classes of several score maps."""

from collections.abc import Sequence

from pathseg.errors import Parameter, SlideError
from pathseg.inference.score_maps.encoding import MapEncoding
from pathseg.utils.limits import MAX_CLASSES

type LabelToClass = dict[int, int]  # from a stored label value to a class index


def match_map_classes(
    maps: Sequence[tuple[str, MapEncoding]], class_names: Sequence[str]
) -> tuple[list[LabelToClass], list[str]]:
    """Return the class of each label value in each of `maps`, and the names of the classes.

    Parameters
    ----------
    maps : list of (file name, MapEncoding)
        A map that holds scores rather than labels gets an empty mapping.
    class_names : list of str
        The user's names. If there are none, classes are named after their label values.

    Raises
    ------
    SlideError
        If the maps and `class_names` do not all have the same classes, at least two.
    """
    encodings = [encoding for _, encoding in maps]
    stated_counts = {len(class_names), *(encoding.class_count for encoding in encodings)} - {0}
    value_sets = [set(encoding.label_values) for encoding in encodings]
    is_binary = stated_counts <= {2} and all(map(_is_binary_mask, value_sets))

    class_values = [0, 1] if is_binary else sorted(set().union(*value_sets))
    are_all_values_named = len(maps) == 1 and len(class_values) == len(class_names) > 0
    if all(0 <= value < MAX_CLASSES for value in class_values) and not are_all_values_named:
        # The values are class indices, so a class that occurs in no map still exists.
        class_count = max(2, *stated_counts, max(class_values, default=0) + 1)
        class_values = list(range(class_count))

    has_one_count = stated_counts <= {len(class_values)}
    if (
        _has_off_by_one(value_sets)
        or not has_one_count
        or not 2 <= len(class_values) <= MAX_CLASSES
    ):
        raise _build_mismatch_error(maps, class_names)

    label_to_class = {value: index for index, value in enumerate(class_values)}
    if is_binary:
        label_to_class[255] = 1
    mappings = [
        {value: label_to_class[value] for value in encoding.label_values} for encoding in encodings
    ]
    if class_names:
        return mappings, list(class_names)
    if any(encoding.has_colour_labels for encoding in encodings):
        return mappings, [f"#{value:06x}" for value in class_values]
    return mappings, [f"class {value}" for value in class_values]


def _is_binary_mask(label_values: set[int]) -> bool:
    """Return whether the foreground of a map with these values is 1 or 255, and the rest 0."""
    return label_values <= {0, 1} or label_values <= {0, 255}


def _has_off_by_one(value_sets: Sequence[set[int]]) -> bool:
    """Return whether one map counts its labels from 0, and another counts the same from 1."""
    return any(
        {value + 1 for value in values} in value_sets
        for values in value_sets
        if 0 in values and len(values) > 1
    )


def _build_mismatch_error(
    maps: Sequence[tuple[str, MapEncoding]], class_names: Sequence[str]
) -> SlideError:
    descriptions = [
        f"{name} has the labels {encoding.label_values}"
        if encoding.label_values
        else f"{name} has {encoding.class_count} classes"
        for name, encoding in maps
    ]
    details = t"{'; '.join(descriptions)}"
    if class_names:
        details += t"; {Parameter('maps.class_names')} has {len(class_names)}"
    return SlideError(
        t"the classes do not agree: {details}. Give all maps the same classes, two or more. "
        t"If labels count from 1, subtract 1."
    )
