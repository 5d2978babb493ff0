"""Finding the model and the classifier of a result, whose summary records digests, no paths."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pathseg.cells.taught_classifier import TaughtClassifier
from pathseg.errors import UsageError
from pathseg.inference.bundle import load_bundle
from pathseg.results.run_identity import CLASSIFIER_KEY
from pathseg.results.summary import CellSummary, Provenance
from pathseg.settings.schema import CYTOLOGY, HMRF


def find_stored_model(summary: Provenance, models: Iterable[str]) -> str | None:
    """Return the first of `models`, each a name or a path, that made the run of `summary`."""
    name, digest = summary["model"]["name"], summary["model"]["sha256"]
    precision = summary["settings"].get("precision")
    for model in models:
        if model in {HMRF, CYTOLOGY}:
            if model == digest:
                return model
        elif precision and Path(model).name == name:
            with suppress(UsageError):  # the bundle has been moved or damaged
                if load_bundle(model).compute_digest(precision) == digest:
                    return model
    return None


def is_stored_classifier(summary: CellSummary, path: Path) -> bool:
    """Tell whether the file `path` holds the classifier that classified the cells of `summary`."""
    with suppress(UsageError):
        digest = TaughtClassifier.read(path).compute_digest()
        return digest == summary["settings"].get(CLASSIFIER_KEY)
    return False
