"""Building `Settings` from a TOML file or preset, and from the keywords that override it."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pathseg.errors import UsageError
from pathseg.settings.error_messages import suggest_choice, validate_values
from pathseg.settings.schema import Settings
from pathseg.utils.text_files import read_toml

# In a file, these may be paths relative to that file, at the top level or in a section.
_PATH_SETTINGS = ("model", "roi", "core_map", "encoder", "start_from", "metadata", "teacher")


def load_settings(config: str | Path | None = None, **overrides: Any) -> Settings:
    """Read `config`, a TOML file or a preset's name, and apply the `overrides` that are not None.

    Raises `UsageError` for an unknown setting or an invalid value.
    """
    values = {} if config is None else _read_config(_find_config(str(config)))
    return validate_values(Settings, merge_overrides(values, overrides), "options")


def merge_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` updated with the `overrides` that are not None. Sections merge by key."""
    merged = dict(values)
    for name, value in _select_explicit_values(overrides).items():
        if isinstance(value, dict):
            merged[name] = merged.get(name, {}) | _select_explicit_values(value)
        else:
            merged[name] = value
    return merged


def apply_overrides[Model: BaseModel](defaults: Model, overrides: Model) -> Model:
    """Return a copy of `defaults`, updated with the fields explicitly set in `overrides`."""
    return defaults.model_copy(update=overrides.model_dump(exclude_unset=True))


def get_data_directory(name: str) -> Path:
    """Return the directory of the shipped "models" or "configs", as `name` selects.

    It lies inside an installed package, and beside the package in a checkout.
    """
    package_directory = Path(str(files("pathseg")))
    if (package_directory / name).is_dir():
        return package_directory / name
    return package_directory.parent / name


def _select_explicit_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the values that are None, and convert paths to the strings that the schema takes."""
    return {
        name: str(value) if isinstance(value, Path) else value
        for name, value in values.items()
        if value is not None
    }


def _find_config(name: str) -> Path:
    """Return the file `name`, or else the file of the preset of that name."""
    if Path(name).is_file():
        return Path(name)
    presets = {path.stem: path for path in sorted(get_data_directory("configs").glob("*.toml"))}
    if name not in presets:
        raise UsageError(
            f"{name}: no such file or preset. {suggest_choice(name, list(presets))}",
            parameter="config",
        )
    return presets[name]


def _read_config(path: Path, descendants: Sequence[Path] = ()) -> dict[str, Any]:
    """Read and validate a TOML file, and resolve the paths in it against its directory.

    Its key `extends` names a file or preset whose values it overrides. `descendants` are the files
    that extend this one.
    """
    if path.resolve() in descendants:
        raise UsageError(
            f"{path}: the file extends itself. Remove an `extends`.", parameter="config"
        )
    values = read_toml(path)
    base_name = values.pop("extends", None)
    validate_values(Settings, values, str(path))
    for section_name, name in (("tissue", "mask"), ("cells", "classifier")):
        if isinstance(table := values.get(section_name), dict) and isinstance(table.get(name), str):
            table[name] = str(path.parent / table[name])
    for table, name in product(
        (values, values.get("train", {}), values.get("measurement", {})), _PATH_SETTINGS
    ):
        if isinstance(table.get(name), str) and (path.parent / table[name]).exists():
            table[name] = str(path.parent / table[name])
    for table in values.get("datasets", {}).values():
        if "index" in table and (path.parent / table["index"]).exists():
            table["index"] = str((path.parent / table["index"]).absolute())
    if base_name is None:
        return values
    sibling_path = path.parent / str(base_name)
    base_path = _find_config(str(sibling_path if sibling_path.is_file() else base_name))
    return merge_overrides(_read_config(base_path, [*descendants, path.resolve()]), values)
