"""Learn a linear-chain CRF from labelled frames, and label the frames of other sequences.

    python -m examples.sequence_crf frames.csv -o labelled.csv

After He et al. 2017. The table has a row per frame, in temporal order, with the columns `sequence`
and `label`. Every other column is a numeric feature, such as a cell's area or a classifier's
log-probability. A sequence is labelled throughout, for training, or not at all. The output has the
label of each frame of the others, by Viterbi, and its marginal probability. Frames count from 0.
"""

import csv
import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from examples.command_line import check_output_path, create_parser, report_errors
from pathseg import UsageError, fields
from pathseg.results.csv_columns import escape_formula
from pathseg.utils.csv_reader import CsvRow, read_csv_rows


def parse_feature(row: CsvRow, column: str) -> float:
    """Return the finite number in `column` of `row`, which may have a decimal comma."""
    try:
        value = float(row[column].replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UsageError(
            f"{row.location}: the feature {column!r} is {row[column]!r}, not a number. Correct it, "
            "or delete the column."
        )
    return value


def label_frames(path: Path) -> list[tuple[str, int, str, float]]:
    """Return the sequence, index, label and probability of each unlabelled frame of a table."""
    rows = read_csv_rows(path, required_column="sequence")
    columns = sorted({column for row in rows for column in row.cells} - {"sequence", "label", ""})
    rows_by_sequence = defaultdict(list)
    for row in rows:
        rows_by_sequence[row["sequence"]].append(row)
    class_names = {row["label"].casefold(): row["label"] for row in reversed(rows) if row["label"]}
    if len(class_names) < 2 or not columns:
        raise UsageError(f"{path}: the table needs a feature, and a 'label' of two classes.")
    class_keys = sorted(class_names)

    features, labels = {}, {}
    for name, frames in rows_by_sequence.items():
        features[name] = [[parse_feature(row, column) for column in columns] for row in frames]
        if all(row["label"] for row in frames):
            labels[name] = [class_keys.index(row["label"].casefold()) for row in frames]
        elif any(row["label"] for row in frames):
            raise UsageError(f"{path}: sequence {name!r} is partly labelled. Label all or none.")
    crf = fields.fit_chain_crf([features[name] for name in labels], list(labels.values()))

    output_rows = []
    for name in (name for name in features if name not in labels):
        costs = crf.costs(np.array(features[name]))
        marginals = fields.chain_marginals(costs, transitions=crf.transitions)
        for frame, label in enumerate(fields.solve_chain(costs, transitions=crf.transitions)):
            probability = round(float(marginals[frame, label]), 4)
            output_rows.append((name, frame, class_names[class_keys[label]], probability))
    return output_rows


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True, help="a CSV file")
    arguments = parser.parse_args()
    check_output_path(parser, arguments.table, arguments.out)
    with report_errors(parser):
        rows = label_frames(arguments.table)
        with arguments.out.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["sequence", "frame", "label", "probability"])
            for name, frame, label, probability in rows:
                writer.writerow([escape_formula(name), frame, escape_formula(label), probability])


if __name__ == "__main__":
    main()
