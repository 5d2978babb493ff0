"""Measure how a slide's labels depend on worker count, block size, precision and CRF backend."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from measure import PATHSEG, Row, measure_command, print_table

import pathseg

REFERENCE_CONFIG = 'precision = "float32"\n[dense]\nbackend = "pydensecrf"'


def compute_differing_fraction(
    results: Sequence[pathseg.Result], other_results: Sequence[pathseg.Result]
) -> float:
    """Return the fraction of differing pixels, among those that either result of a pair labels."""
    differing_count = 0
    labelled_count = 0
    for result, other_result in zip(results, other_results, strict=True):
        labels = np.asarray(result.labels[:])
        other_labels = np.asarray(other_result.labels[:])
        differing_count += np.count_nonzero(labels != other_labels)
        labelled_count += np.count_nonzero(labels | other_labels)
    return float(differing_count / labelled_count)


def generate_rows(slide_path: Path, scratch_directory: Path) -> Iterator[Row]:
    def segment_slide(name: str, *options: str | Path) -> pathseg.Result:
        measure_command(PATHSEG, "segment", slide_path, "-o", scratch_directory / name, *options)
        return pathseg.open_result(scratch_directory / name / slide_path.stem)

    default_result = segment_slide("default")
    serial_result = segment_slide("serial", "--workers", "1")
    fraction = compute_differing_fraction([default_result], [serial_result])
    yield "one worker", f"{fraction:.3%} differ", "none differ"
    for block_size in ("512", "1024", "2048"):
        result = segment_slide(block_size, "--block-size", block_size)
        fraction = compute_differing_fraction([default_result], [result])
        yield f"block size {block_size}", f"{fraction:.3%} differ", ""

    config_path = scratch_directory / "reference.toml"
    config_path.write_text(REFERENCE_CONFIG)
    dense_result = segment_slide("dense", "--refine", "dense")
    reference_result = segment_slide(
        "reference", "--refine", "dense", "--config", config_path, "--workers", "1"
    )
    fraction = compute_differing_fraction([dense_result], [reference_result])
    yield "`--refine dense` against float32 with pydensecrf", f"{1 - fraction:.2%} equal", "99%"
    seconds = dense_result.summary["seconds"]["dense"]
    peer_seconds = reference_result.summary["seconds"]["dense"]
    comparison = f"{seconds:.1f} against {peer_seconds:.0f} core-s, {peer_seconds / seconds:.0f}×"
    yield "their dense stages", comparison, ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path, help="an 80,000 x 60,000 px slide")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        print_table(generate_rows(arguments.slide, Path(scratch_directory)))


if __name__ == "__main__":
    main()
