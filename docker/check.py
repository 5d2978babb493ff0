"""Check the image without a Docker engine. Needs root, hadolint, debootstrap and bubblewrap.

The Dockerfile's instructions are executed in a new Debian root, with a copy of the Python that
runs this script. The entry point then runs as an unknown user, with a read-only root and input,
no /tmp and no network.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
DEBIAN_SUITES = {"python:3.14-slim-trixie": "trixie"}  # by base image
UNKNOWN_USER_ID = "54321"
DEFAULT_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
METADATA_INSTRUCTIONS = {"WORKDIR", "USER", "ENTRYPOINT", "CMD"}
FORWARDED_VARIABLE_PATTERN = re.compile("PIP_|.*_proxy$", re.IGNORECASE)

type Instruction = tuple[str, str]  # a keyword such as RUN, and its arguments


@dataclass
class Stage:
    """A build stage: its root file system, and the values that its instructions have set."""

    root: Path
    env: dict[str, str] = field(default_factory=lambda: {"PATH": DEFAULT_PATH})
    workdir: str = "/"
    user: str = "0"
    entrypoint: str = "[]"
    cmd: str = "[]"

    def resolve_path(self, path: str) -> Path:
        """Return the host path of `path`, which is absolute or relative to the WORKDIR."""
        return self.root / Path(self.workdir, path).relative_to("/")

    def build_command(self, bind_option: str, *arguments: str | Path) -> list[str | Path]:
        """Return a bubblewrap command that mounts the root with `--bind` or `--ro-bind`."""
        options = ["--proc", "/proc", "--dev", "/dev", "--chdir", self.workdir, "--unshare-pid"]
        return ["bwrap", bind_option, self.root, "/", *options, "--die-with-parent", *arguments]


def parse_dockerfile() -> dict[str, tuple[str, list[Instruction]]]:
    """Return the parent and the instructions of each stage, by name."""
    text = (REPOSITORY_ROOT / "Dockerfile").read_text()
    text = re.sub(r"^#.*\n", "", text, flags=re.MULTILINE).replace("\\\n", " ")
    stages = {}
    instructions: list[Instruction] = []
    for line in filter(None, text.splitlines()):
        keyword, arguments = line.split(maxsplit=1)
        if keyword == "FROM":
            parent_name, _, name = arguments.split()
            instructions = []
            stages[name] = (parent_name, instructions)
        else:
            instructions.append((keyword, arguments))
    return stages


class ImageBuilder:
    """Builds each stage at most once, in a subdirectory of `build_directory`.

    RUN instructions get what the host needs to reach its package indexes: its name resolution,
    its pip and proxy variables, and read-only mounts of `host_paths`.
    """

    def __init__(self, build_directory: Path, host_paths: Sequence[str]) -> None:
        self._build_directory = build_directory
        self._definitions = parse_dockerfile()
        self._built_stages: dict[str, Stage] = {}
        self._host_mounts: list[str] = []
        for path in ("/etc/resolv.conf", "/etc/hosts", *host_paths):
            if Path(path).exists():
                self._host_mounts += ["--ro-bind", path, path]
        self._host_env = {
            name: value
            for name, value in os.environ.items()
            if FORWARDED_VARIABLE_PATTERN.match(name)
        }

    def build_stage(self, name: str) -> Stage:
        """Return the stage or base image `name`, building it and its parents if necessary."""
        if name in self._built_stages:
            return self._built_stages[name]
        root = self._build_directory / name.replace(":", "-")
        if name in DEBIAN_SUITES:
            create_base_image(DEBIAN_SUITES[name], root)
            stage = Stage(root)
        else:
            parent_name, instructions = self._definitions[name]
            parent = self.build_stage(parent_name)
            run_command("cp", "-a", parent.root, root)
            stage = replace(parent, root=root, env=dict(parent.env))
            for keyword, arguments in instructions:
                print(f"[{name}] {keyword} {' '.join(arguments.split())[:90]}", flush=True)
                self._execute_instruction(stage, keyword, arguments)
        self._built_stages[name] = stage
        return stage

    def _execute_instruction(self, stage: Stage, keyword: str, arguments: str) -> None:
        if keyword == "RUN":
            command = stage.build_command("--bind", *self._host_mounts, "/bin/sh", "-c", arguments)
            env = self._host_env | stage.env | {"DEBIAN_FRONTEND": "noninteractive"}
            run_command(*command, env=env, stdout=subprocess.DEVNULL)
        elif keyword == "ENV":
            stage.env |= dict(assignment.split("=", 1) for assignment in shlex.split(arguments))
        elif keyword == "COPY":
            *sources, target = arguments.split()
            source_root = REPOSITORY_ROOT
            if sources[0].startswith("--from="):
                source_root = self.build_stage(sources.pop(0).removeprefix("--from=")).root
            for source in sources:
                source_path = source_root / source.lstrip("/")
                copy_path(source_path, stage.resolve_path(target), target.endswith("/"))
        elif keyword in METADATA_INSTRUCTIONS:
            setattr(stage, keyword.lower(), arguments)
            stage.resolve_path(".").mkdir(parents=True, exist_ok=True)
        else:
            sys.exit(f"Dockerfile: this script does not support the {keyword} instruction.")


def create_base_image(suite: str, root: Path) -> None:
    """Imitate the official image in `root`: Debian, and Python without bytecode in /usr/local."""
    if sys.base_prefix == "/usr":
        sys.exit("This script needs a Python with its own prefix, as from pyenv, uv or conda.")
    options = ["--variant=minbase", "--include=ca-certificates"]
    run_command("debootstrap", *options, suite, root, stdout=subprocess.DEVNULL)
    ignore = shutil.ignore_patterns("__pycache__", "man")
    shutil.copytree(
        sys.base_prefix, root / "usr/local", symlinks=True, ignore=ignore, dirs_exist_ok=True
    )


def copy_path(source: Path, target: Path, is_target_directory: bool) -> None:
    """Copy as COPY does, omitting the repository's bytecode."""
    target_directory = target if is_target_directory else target.parent
    target_directory.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        is_in_repository = source.is_relative_to(REPOSITORY_ROOT)
        ignore = shutil.ignore_patterns("__pycache__") if is_in_repository else None
        shutil.copytree(source, target, symlinks=True, ignore=ignore, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def run_command(*command: str | Path, **options: Any) -> subprocess.CompletedProcess[Any]:
    return subprocess.run(command, check=True, **options)


def run_container(
    image: Stage, input_directory: Path, output_directory: Path, *arguments: str
) -> tuple[int, int]:
    """Run the entry point; return its exit status and the number of kernels loaded from cache."""
    output_directory.mkdir(exist_ok=True)
    output_directory.chmod(0o777)
    mounts = ["--ro-bind", input_directory, "/in", "--bind", output_directory, "/out"]
    sandbox = image.build_command("--ro-bind", *mounts, "--unshare-net", "--cap-add", "ALL")
    user_options = ["--reuid", UNKNOWN_USER_ID, "--regid", UNKNOWN_USER_ID, "--clear-groups"]
    entry_command = [*json.loads(image.entrypoint), *(arguments or json.loads(image.cmd))]
    command = [*sandbox, "setpriv", *user_options, "--no-new-privs", *entry_command]
    env = image.env | {"NUMBA_DEBUG_CACHE": "1", "NUMBA_DUMP_IR": "1"}
    process = subprocess.run(command, env=env, capture_output=True, text=True)
    events = [json.loads(line) for line in process.stderr.splitlines()]
    print(f"{' '.join(entry_command)}: status {process.returncode}; {events[-1]['message']}")
    assert "IR DUMP" not in process.stdout, "a kernel was missing from the cache"
    return process.returncode, process.stdout.count("data loaded")


def check_image(image: Stage, scratch_directory: Path) -> None:
    """Assert that the image runs without root, compiles no kernel, and sets its exit status."""
    input_directory = scratch_directory / "in"
    input_directory.mkdir()
    (image.root / "in").mkdir()  # as Docker does for a mount

    def run_job(output_name: str, *arguments: str) -> tuple[int, int]:
        return run_container(image, input_directory, scratch_directory / output_name, *arguments)

    assert image.user.split(":")[0] not in {"0", "root"}
    exit_status, _ = run_job("demo", "demo")
    assert exit_status == 0
    shutil.copy(scratch_directory / "demo" / "ihc-sample.tiff", input_directory)
    for output_name, arguments in [
        ("out", []),
        ("out", ["cells", "/in", "--stain", "ihc", "--export", "ome-tiff,asap-xml"]),
        ("hmrf", ["segment", "/in", "--model", "hmrf"]),
        ("lung", ["segment", "/in", "--model", "lung-tumour", "--dry-run"]),
    ]:
        exit_status, cached_kernel_count = run_job(output_name, *arguments)
        assert exit_status == 0
        assert cached_kernel_count > 0
    assert (scratch_directory / "out" / "report.html").stat().st_uid == int(UNKNOWN_USER_ID)

    (input_directory / "broken.svs").write_text("no slide")
    exit_status, _ = run_job("out")
    assert exit_status == 1
    exit_status, _ = run_job("out", "segment", "/in", "-o", "/usr/out")  # read-only
    assert exit_status == 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu", help="cpu or cuda")
    parser.add_argument("--lend", action="append", default=[], help="a host path that pip needs")
    arguments = parser.parse_args()
    run_command("hadolint", REPOSITORY_ROOT / "Dockerfile")
    with tempfile.TemporaryDirectory() as scratch_directory:
        image = ImageBuilder(Path(scratch_directory), arguments.lend).build_stage(arguments.target)
        if arguments.target == "cuda":
            import_command = ["python", "-c", "import pathseg.networks.cuda"]
            command = image.build_command("--ro-bind", "--tmpfs", "/tmp", *import_command)
            run_command(*command, env=image.env)
        check_image(image, Path(scratch_directory))
        disk_usage = run_command("du", "-sm", image.root, capture_output=True, text=True)
        size_mb = disk_usage.stdout.split()[0]
    print(f"The {arguments.target} image passed. Its files take {size_mb} MB.")


if __name__ == "__main__":
    main()
