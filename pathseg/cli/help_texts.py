"""What `--help` says of each command: what it measures, and examples."""

from typing import NamedTuple


class HelpText(NamedTuple):
    """A command's line in the list of commands, and the opening of its own help."""

    summary: str
    description: str
    examples: tuple[str, ...]


PROGRAM = HelpText(
    "",
    "Measure tissue areas, cell densities and IHC scores on pathology slides, on an ordinary CPU.",
    (
        "pathseg segment slides/ -o out/",
        "pathseg cells slides/ -o out/",
        "pathseg measure out/",
    ),
)

COMMANDS = {
    "demo": HelpText(
        "analyse a small sample, with no download",
        "Analyse a small sample of colon, and write its results and a report.",
        ("pathseg demo -o demo/",),
    ),
    "qc": HelpText(
        "map usable tissue and artefacts, and check focus and stain",
        "Measure each slide's usable tissue, pen, bubbles, folds, focus and stain, from its "
        "overview. Use it to screen an archive before any analysis.",
        ("pathseg qc slides/ -o out/",),
    ),
    "dearray": HelpText(
        "find and name the cores of tissue microarrays",
        "Find the cores of tissue microarrays, name them by row and column, and join them to "
        "patients. Later commands then report each core.",
        ("pathseg dearray tma.svs -o out/ --core-map core-map.csv",),
    ),
    "segment": HelpText(
        "label tissue classes, and measure their areas",
        "Label the tissue classes of slides, such as epithelium and stroma, and measure their "
        "areas. It writes label maps, polygons for QuPath, a table and a report.",
        (
            "pathseg segment slides/ -o out/",
            "pathseg segment field.png -o out/ --mpp 0.5 --model hmrf --classes 3",
        ),
    ),
    "cells": HelpText(
        "count and classify cells, and score IHC markers",
        "Outline every nucleus, and measure cell counts, densities, shapes and classes. On DAB "
        "immunohistochemistry it also scores the marker.",
        (
            "pathseg cells slides/ -o out/",
            "pathseg cells ki67.svs -o out/ --stain ihc --marker ki67",
        ),
    ),
    "measure": HelpText(
        "tabulate ratios, densities and scores of stored results",
        "Measure tumour-stroma ratios, cell densities, margins and IHC scores by region, core and "
        "patient, in one table for R. It reads the stored results of segment and cells, and runs "
        "no network.",
        ("pathseg measure out/", "pathseg measure out/ --margin-um 250 --metadata patients.csv"),
    ),
    "refine": HelpText(
        "move another tool's boundaries onto the image's edges",
        "Refine another tool's probability maps or labels with a dense CRF, and measure the "
        "areas of their classes.",
        ("pathseg refine slide.svs probabilities.npy -o out/ --class-names stroma,tumour",),
    ),
    "export": HelpText(
        "write finished results in more formats",
        "Write stored results as PNG, OME-TIFF, ASAP XML or DICOM. Nothing is labelled again.",
        ("pathseg export out/ --export ome-tiff,dicom-seg",),
    ),
    "train": HelpText(
        "train a model on labelled images or annotated slides",
        "Train a model of your own tissue or cell classes, and score it on held-out patients.",
        (
            "pathseg train slides/ -o my-model --minutes 10",
            "pathseg train marked/ -o my-cells --cells",
        ),
    ),
    "tune": HelpText(
        "fit a model's CRFs and probabilities on validation data",
        "Fit a model's CRFs and confidence to your labelled images. Its network is unchanged.",
        ("pathseg tune data/index.csv --model epithelium -o our-epithelium",),
    ),
    "evaluate": HelpText(
        "score a model on labelled images, stage by stage",
        "Measure a model's Dice, boundary accuracy and calibration against your labels, with "
        "confidence intervals, for the network and after each CRF.",
        ("pathseg evaluate data/index.csv --model my-model -o scores/",),
    ),
    "import": HelpText(
        "turn an ONNX, torch or WSInfer model into a bundle",
        "Make a segmenter or patch classifier that was trained elsewhere usable as --model.",
        ("pathseg import unet.onnx -o unet --mpp 0.5 --normalise imagenet",),
    ),
    "view": HelpText(
        "inspect, correct and teach in napari",
        "Open a slide with its labels and cells in napari, to inspect and correct them, or to "
        "teach new classes.",
        ("pathseg view out/",),
    ),
    "info": HelpText(
        "show a slide's format, size, levels and pixel size",
        "Show a slide's format, size, pyramid levels and pixel size, as pathseg reads them.",
        ("pathseg info slide.svs",),
    ),
    "models": HelpText(
        "list the shipped models",
        "List the shipped models, with their classes and the tissue that each is for.",
        ("pathseg models",),
    ),
    "schema": HelpText(
        "print the JSON Schema of summary.json",
        "Print the JSON Schema of the summary.json in each result.",
        ("pathseg schema",),
    ),
}
