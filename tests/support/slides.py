"""Small slides, written at test time from the real tissue that scikit-image ships."""

import io

import cv2
import numpy as np
import pydicom
import tifffile
from PIL import Image
from pydicom import encaps, uid
from skimage import color, data

from pathseg.slides.opening import open_slide
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import PixelBox, Spacing

GLASS_LEVEL = 243


def make_tissue_texture(height, width):
    """Recolour the IHC sample like H&E, halve its size, and mirror it to fill the shape."""
    haematoxylin, _, dab = np.moveaxis(color.rgb2hed(data.immunohistochemistry()), 2, 0)
    density = (14 * haematoxylin + 5 * dab)[..., None] * (0.75, 1, 0.45) + (0.08, 0.3, 0.15)
    sample = cv2.resize(
        (255 * np.exp(-density)).astype(np.uint8), (250, 250), interpolation=cv2.INTER_AREA
    )
    return np.pad(sample, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width].copy()


def paste_on_glass(pixels, *, top, left, shape):
    """Return an image of `shape` that is glass, with `pixels` at (`top`, `left`)."""
    canvas = np.full((*shape, 3), GLASS_LEVEL, np.uint8)
    canvas[top : top + len(pixels), left : left + pixels.shape[1]] = pixels
    return canvas


def downsample_image(pixels, factor):
    """Build a pyramid level, with its size rounded down as scanners do."""
    height, width = (side // factor for side in pixels.shape[:2])
    return cv2.resize(
        pixels[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA
    )


def write_svs(path, pixels, *, mpp, downsamples=(1,), compression="jpeg", notes=""):
    """Write an Aperio file with a thumbnail page. `notes` are appended to its description."""
    description = f"Aperio Image Library\n{pixels.shape[1]}x{pixels.shape[0]}|MPP = {mpp}{notes}"
    with tifffile.TiffWriter(path) as tiff:
        for factor in downsamples:
            options = {"description": description, "metadata": None, "photometric": "rgb"}
            tiff.write(
                downsample_image(pixels, factor),
                tile=(256, 256),
                compression=compression,
                **options,
            )
            if factor == 1:
                tiff.write(pixels[::16, ::16], **options)


def damage_tile(path, *, page, tile, fraction=1.0):
    """Zero the last `fraction` of a tile's bytes."""
    with tifffile.TiffFile(path) as tiff:
        start = tiff.pages[page].dataoffsets[tile]
        length = tiff.pages[page].databytecounts[tile]
    with path.open("r+b") as file:
        file.seek(start + length - round(length * fraction))
        file.write(bytes(round(length * fraction)))


def clear_tile(path, *, page, tile):
    """Set a tile's byte count to 0."""
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tag = tiff.pages[page].tags["TileByteCounts"]
        tag.overwrite([0 if index == tile else count for index, count in enumerate(tag.value)])


def read_level(slide, level=0):
    """Read all pixels of one level, and assert that none is unreadable."""
    downsample = slide.levels[level].downsample
    height, width = slide.box.shape
    box = PixelBox(right=int(width / downsample.x), bottom=int(height / downsample.y))
    pixels = SlideView(slide, box, level=level, downsample=downsample).read(box)
    assert not pixels.unreadable.any()
    return pixels.values


def read_pixels(source, level=0):
    """Open `source`, and read all pixels of one level."""
    with open_slide(source) as slide:
        return read_level(slide, level)


def read_downsampled(source, downsample=1):
    """Open `source`, and read its `PixelRegion` at any `downsample`."""
    with open_slide(source) as slide:
        view = SlideView.from_mpp(slide, slide_mpp=Spacing(1, 1), mpp=downsample)
        return view.read(view.box)


def measure_difference(actual, expected):
    """Return the mean absolute difference of two images of one shape."""
    assert np.shape(actual) == np.shape(expected)
    return np.abs(np.subtract(actual, expected, dtype=float)).mean()


def write_leica(path, pixels, *, left, top):
    """Write a slide that only OpenSlide reads, at an offset on a larger canvas, at 1 µm/px."""
    height, width = pixels.shape[:2]
    description = f"""<?xml version="1.0"?>
<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
<collection sizeX="{(2 * left + width) * 1000}" sizeY="{(2 * top + height) * 1000}"><image>
<scanSettings><illuminationSettings><illuminationSource>brightfield</illuminationSource>
</illuminationSettings><objectiveSettings><objective>10</objective></objectiveSettings></scanSettings>
<pixels><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
<view sizeX="{width * 1000}" sizeY="{height * 1000}"
 offsetX="{left * 1000}" offsetY="{top * 1000}"/>
</image></collection></scn>"""
    tifffile.imwrite(
        path, pixels, tile=(256, 256), compression="zlib", description=description, metadata=None,
        resolution=(10_000, 10_000), resolutionunit="CENTIMETER", bigtiff=True,
    )  # fmt: skip


def write_dicom(path, pixels, *, mpp, series, image_flavour="VOLUME", jpeg=True, offset_table=True):
    """Write one TILED_FULL instance of `series`, with identifiers that contain "Secret" text."""
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, ((0, -height % 128), (0, -width % 128), (0, 0)), "edge")
    frames = [
        padded[top : top + 128, left : left + 128]
        for top in range(0, height, 128)
        for left in range(0, width, 128)
    ]
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = (
        uid.JPEGBaseline8Bit if jpeg else uid.ExplicitVRLittleEndian
    )
    dataset.SOPClassUID = uid.VLWholeSlideMicroscopyImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.SeriesInstanceUID = series
    dataset.PatientName = "Secret^Patient"
    dataset.StudyInstanceUID, dataset.FrameOfReferenceUID, specimen_uid = (
        uid.generate_uid(entropy_srcs=[series, role]) for role in "abc"
    )
    dataset.NumberOfOpticalPaths = 1
    dataset.OpticalPathSequence = [pydicom.Dataset()]
    dataset.OpticalPathSequence[0].OpticalPathIdentifier = "1"
    dataset.ContainerIdentifier = "Secret-container"
    dataset.ContainerTypeCodeSequence = []
    specimen = pydicom.Dataset()
    dataset.SpecimenDescriptionSequence = [specimen]
    specimen.SpecimenIdentifier = "Secret-specimen"
    specimen.SpecimenUID = specimen_uid
    specimen.IssuerOfTheSpecimenIdentifierSequence = specimen.SpecimenPreparationSequence = []
    origin = pydicom.Dataset()
    dataset.TotalPixelMatrixOriginSequence = [origin]
    origin.XOffsetInSlideCoordinateSystem = 20
    origin.YOffsetInSlideCoordinateSystem = 40
    dataset.ImageOrientationSlide = [0, -1, 0, -1, 0, 0]
    dataset.ImageType = ["ORIGINAL", "PRIMARY", image_flavour, "NONE"]
    dataset.DimensionOrganizationType = "TILED_FULL"
    dataset.NumberOfFrames = len(frames)
    dataset.TotalPixelMatrixColumns = width
    dataset.TotalPixelMatrixRows = height
    dataset.Rows = dataset.Columns = 128
    dataset.SamplesPerPixel = 3
    dataset.PlanarConfiguration = 0
    dataset.PixelRepresentation = 0
    dataset.BitsAllocated = 8
    dataset.BitsStored = 8
    dataset.HighBit = 7
    dataset.PhotometricInterpretation = "YBR_FULL_422" if jpeg else "RGB"
    dataset.SharedFunctionalGroupsSequence = [pydicom.Dataset()]
    measures = dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence = [pydicom.Dataset()]
    measures[0].PixelSpacing = [mpp / 1000] * 2
    if jpeg:
        dataset.PixelData = encaps.encapsulate(
            [_encode_jpeg(frame) for frame in frames], has_bot=offset_table
        )
    else:
        dataset.PixelData = np.stack(frames).tobytes()
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def _encode_jpeg(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=95, subsampling="4:2:2")
    return stream.getvalue()


def write_tissue_image(path, *, shift=0):
    """Write a small image that is tissue from edge to edge, and states no pixel size."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_tissue_texture(160 + shift, 200)[shift:]).save(path)
    return path
