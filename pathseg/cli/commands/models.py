"""`pathseg models`."""

from argparse import Namespace

from pathseg.blocks.quality_network import QUALITY_MODEL
from pathseg.inference.bundle import CARD_FILE, list_shipped_bundles, load_bundle


def run_command(_: Namespace) -> int:
    """List the shipped models, and the methods that need none."""
    for name, directory in list_shipped_bundles().items():
        metadata = load_bundle(name).metadata
        usage = f"at {metadata.mpp:g} µm/px" if metadata.mpp else "of any size, with no --mpp"
        if metadata.cells:
            usage += ", for `pathseg cells`"
        elif name == QUALITY_MODEL:
            usage += ", for every command's quality mask"
        print(f"{name}: {metadata.domain} {usage}")
        print(f"  classes: {', '.join(metadata.class_names)}")
        print(f"  model card: {directory / CARD_FILE}")
    print("hmrf: any stain or channels, with no training")
    print("  classes: --classes K, dark to light")
    print("cytology: blood and Pap smears, with no training")
    print("  classes: background, cytoplasm, nucleus")
    return 0
