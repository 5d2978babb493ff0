"""The colours of a trained model's classes, from its labels and from its parent model."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pathseg.data.class_mapping import ClassMapping
from pathseg.inference.bundle import Bundle
from pathseg.inference.classes import TISSUE_PALETTE, LabelClass, build_classes


def choose_class_colours(
    class_names: Sequence[str],
    class_mapping: ClassMapping,
    labels: Iterable[tuple[str, str | None]],
    parent: Bundle | None,
    *,
    palette: Sequence[str] = TISSUE_PALETTE,
) -> list[LabelClass]:
    """Give each class the most frequent colour of its `labels`, or else its colour in `parent`.

    `labels` holds the name and the stated colour, if any, of each annotation or mask colour.
    `class_mapping` maps those names to classes. `palette` is that of `build_classes`.
    """
    colour_by_folded_name: dict[str, str] = {}
    for (label, colour), _ in Counter(labels).most_common():
        if colour:
            class_index = class_mapping.get_class_index(label)
            if class_index < len(class_names):  # neither ignored nor a partial label
                class_name = class_mapping.class_names[class_index]
                colour_by_folded_name.setdefault(class_name.casefold(), colour)
    if parent:
        for parent_class in parent.metadata.classes:
            colour_by_folded_name.setdefault(parent_class.name.casefold(), parent_class.colour)
    colour_by_name = {
        name: colour_by_folded_name[name.casefold()]
        for name in class_names
        if name.casefold() in colour_by_folded_name
    }
    return build_classes(class_names, colour_by_name, palette=palette)
