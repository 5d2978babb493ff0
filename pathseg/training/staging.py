"""Writing a bundle in a staging directory, so that an older one stays intact until it is ready."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pathseg.data.split_record import SPLIT_FILE
from pathseg.errors import Parameter, UsageError, build_unwritable_error
from pathseg.inference.bundle import (
    CARD_FILE,
    METADATA_FILE,
    TRAINING_WEIGHTS_FILE,
    WEIGHTS_FILES,
    Bundle,
    load_bundle,
)
from pathseg.inference.bundle_publication import (
    LOCK_NAME,
    STAGING_NAME,
    publish_files,
    replay_journal,
)
from pathseg.inference.ood import OOD_ENCODER_FILE
from pathseg.inference.reliability import RELIABILITY_FILE
from pathseg.training.learning_curves import CURVES_CSV_FILE, CURVES_SVG_FILE
from pathseg.utils.locks import hold_lock
from pathseg.utils.owned_directories import (
    OWNERSHIP_MARKER,
    clear_owned_directory,
    create_owned_directory,
    find_owned_directory,
    remove_owned_directory,
)
from pathseg.utils.text_files import read_toml

BUNDLE_FILES = [
    *WEIGHTS_FILES.values(),
    TRAINING_WEIGHTS_FILE,
    CARD_FILE,
    RELIABILITY_FILE,
    OOD_ENCODER_FILE,
    SPLIT_FILE,
    CURVES_CSV_FILE,
    CURVES_SVG_FILE,
    METADATA_FILE,  # last: it makes the directory a bundle
]
_MIXTURE_FILES = [CARD_FILE, METADATA_FILE]
_IMPORTED_FILES = [WEIGHTS_FILES["float32"], RELIABILITY_FILE, OOD_ENCODER_FILE, *_MIXTURE_FILES]
_CHECKPOINT_PATTERN = f"checkpoint-{'[0-9a-f]' * 8}.*"


@dataclass(frozen=True, slots=True, kw_only=True)
class Staging:
    """The locked `output_directory` of a bundle, and the `directory` to write its files in."""

    output_directory: Path
    directory: Path
    overwrite: bool

    def publish(self) -> Bundle:
        """Replace any bundle in `output_directory` by the staged files."""
        old_names = _list_replaceable_files(self.output_directory, overwrite=self.overwrite)
        new_names = [name for name in BUNDLE_FILES if (self.directory / name).exists()]
        obsolete_names = [name for name in old_names if name not in new_names]
        publish_files(
            self.output_directory, self.directory, staged=new_names, obsolete=obsolete_names
        )
        return load_bundle(self.output_directory.resolve())

    def get_checkpoint_path(self, checkpoint_key: str) -> Path:
        """Return the checkpoint's path for a key from `TrainingPlan.compute_checkpoint_key`."""
        return self.directory / f"checkpoint-{checkpoint_key}.safetensors"

    def delete_checkpoints(self) -> None:
        """Delete the checkpoints of all keys, which otherwise outlive the staged files."""
        clear_owned_directory(self.directory, [_CHECKPOINT_PATTERN])


@contextmanager
def stage_bundle(
    output_directory: Path, *, overwrite: bool, inputs: Sequence[Path] = ()
) -> Iterator[Staging]:
    """Lock `output_directory`, and yield a staging directory that holds at most checkpoints.

    Raises `UsageError` if another job holds the lock, or if publishing would replace one of
    `inputs`, a file that is not part of a bundle or, without `overwrite`, a bundle. An `OSError`
    in the block is reported as an unwritable `output_directory`.
    """
    _check_inputs(output_directory, inputs)
    staging_path = output_directory / STAGING_NAME
    try:
        with ExitStack() as stack:
            if not output_directory.exists():
                stack.callback(_remove_if_empty, output_directory)
            try:
                stack.enter_context(hold_lock(output_directory / LOCK_NAME, wait=False))
            except BlockingIOError as error:
                raise UsageError(
                    t"{output_directory}: another job is writing a model there. Wait until it "
                    t"ends, or choose another {Parameter('out')}."
                ) from error
            replay_journal(output_directory)
            _list_replaceable_files(output_directory, overwrite=overwrite)
            # Version 0.3 did not mark its staging directory.
            if not staging_path.is_symlink() and any(staging_path.glob(_CHECKPOINT_PATTERN)):
                (staging_path / OWNERSHIP_MARKER).touch()
            directory = create_owned_directory(staging_path)
            stack.callback(_remove_staged_files, output_directory)
            clear_owned_directory(directory, BUNDLE_FILES)
            yield Staging(
                output_directory=output_directory, directory=directory, overwrite=overwrite
            )
    except OSError as error:
        raise build_unwritable_error(output_directory, error) from error


def list_bundle_files(directory: Path) -> list[str]:
    """List the names of the files in `directory` that pathseg wrote as parts of a bundle."""
    try:
        metadata = read_toml(directory / METADATA_FILE)
    except UsageError:
        return []
    if not {"format_version", "domain", "classes"} <= metadata.keys():
        return []
    if "hmrf" in metadata:
        names = _MIXTURE_FILES
    elif "foreign" in metadata:
        names = _IMPORTED_FILES
    else:
        names = BUNDLE_FILES
    return [name for name in names if (directory / name).is_file()]


def _check_inputs(output_directory: Path, inputs: Sequence[Path]) -> None:
    """Raise `UsageError` if writing a bundle would replace one of `inputs`."""
    directories = [output_directory]
    if staging_directory := find_owned_directory(output_directory / STAGING_NAME):
        directories.append(staging_directory)
    targets = [directory / name for directory in directories for name in BUNDLE_FILES]
    for path in inputs:
        if path.exists() and any(target.exists() and path.samefile(target) for target in targets):
            raise UsageError(
                t"{path}: the new model would replace this input. Choose another "
                t"{Parameter('out')}."
            )


def _list_replaceable_files(directory: Path, *, overwrite: bool) -> list[str]:
    """List the bundle files in `directory`; raise `UsageError` if a new bundle may not go there."""
    owned_names = list_bundle_files(directory)
    for name in BUNDLE_FILES:
        if name not in owned_names and os.path.lexists(directory / name):
            raise UsageError(
                t"{directory / name}: the file is not part of a pathseg model, so it is never "
                t"replaced. Choose another {Parameter('out')}, or move the file."
            )
    if owned_names and not overwrite:
        raise UsageError(
            t"{directory}: the directory already holds a model. Pass "
            t"{Parameter('overwrite', True)}, or choose another {Parameter('out')}."
        )
    return owned_names


def _remove_staged_files(output_directory: Path) -> None:
    replay_journal(output_directory)  # after an interrupt, the staged files may be the only copy
    remove_owned_directory(output_directory / STAGING_NAME, BUNDLE_FILES)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
