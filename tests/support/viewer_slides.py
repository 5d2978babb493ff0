"""Slides for the viewer's tests."""

import tifffile


def write_scenes(path, scenes):
    """Write an OME-TIFF at 1.4 µm/px with an image for each RGB array of `scenes`."""
    metadata = {"PhysicalSizeX": 1.4, "PhysicalSizeY": 1.4}
    with tifffile.TiffWriter(path, ome=True) as writer:
        for pixels in scenes:
            writer.write(pixels, photometric="rgb", tile=(64, 64), metadata=metadata)
