"""Join the four public sets behind the `epithelium` model into one CSV for `pathseg train`."""

import argparse
import csv
from pathlib import Path

import numpy as np
from PIL import Image

MPP = {"ebhi-seg": 1.4, "kather2016-grey": 1.0, "kather2016": 1.0, "nct-crc-he": 1.0}
CLASS_OF_TILE = {"tumour": "epithelium"}
MIXED_TILES = {"mucosa"}  # glands and lamina propria in one tile
SAME_TILE_CORRELATION = 0.95


def read_rows(data_directory: Path, name: str) -> list[dict[str, str]]:
    """Return the index of data set `name` in the columns of `pathseg train`, less mixed tiles."""
    directory = (data_directory / name).resolve()
    with (directory / "index.csv").open(newline="") as index_file:
        return [
            {
                "image": str(directory / row["image"]),
                "mask": str(directory / row["mask"]) if "mask" in row else "",
                "label": CLASS_OF_TILE.get(row["label"], "other") if "label" in row else "",
                "patient": f"{name}/{row['patient']}",
                "split": row["split"],
                "mpp": str(MPP[name]),
            }
            for row in csv.DictReader(index_file)
            if row.get("label") not in MIXED_TILES
        ]


def remove_held_out_duplicates(tiles: list[dict[str, str]]) -> list[dict[str, str]]:
    """Drop training tiles whose grey or colour duplicate is in a validation or test split."""
    pixels = np.stack([np.ravel(Image.open(tile["image"]).convert("L")) for tile in tiles])
    is_held_out = np.array([tile["split"] != "train" for tile in tiles])
    max_correlations = np.corrcoef(pixels)[:, is_held_out].max(axis=1)
    keep_mask = is_held_out | (max_correlations < SAME_TILE_CORRELATION)
    return [tile for tile, is_kept in zip(tiles, keep_mask, strict=True) if is_kept]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with one subdirectory per data set")
    parser.add_argument("out", type=Path, help="CSV to write")
    arguments = parser.parse_args()

    kather_rows = read_rows(arguments.data, "kather2016-grey") + read_rows(
        arguments.data, "kather2016"
    )
    rows = [
        *read_rows(arguments.data, "ebhi-seg"),
        *remove_held_out_duplicates(kather_rows),
        *read_rows(arguments.data, "nct-crc-he"),
    ]
    with arguments.out.open("w", newline="") as output_file:
        writer = csv.DictWriter(output_file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row for row in rows if row["split"] != "test")


if __name__ == "__main__":
    main()
