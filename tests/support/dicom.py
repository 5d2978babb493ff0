"""DICOM whole-slide instances in any layout, written at test time."""

import zlib
from dataclasses import dataclass

import cv2
import imagecodecs
import numpy as np
import pydicom
from pydicom import Dataset, encaps, uid
from pydicom.pixels import convert_color_space
from pydicom.pixels.encoders import RLELosslessEncoder
from pydicom.valuerep import DSfloat

TRANSFER_SYNTAXES = {
    "explicit": uid.ExplicitVRLittleEndian,
    "implicit": uid.ImplicitVRLittleEndian,
    "big-endian": uid.ExplicitVRBigEndian,
    "deflated": uid.DeflatedExplicitVRLittleEndian,
    "deflated-frames": uid.UID("1.2.840.10008.1.2.8.1"),
    "rle": uid.RLELossless,
    "jpeg": uid.JPEGBaseline8Bit,
    "jpeg-lossless": uid.JPEGLosslessSV1,
    "jpeg-ls": uid.JPEGLSLossless,
    "jpeg-2000": uid.JPEG2000,
    "jpeg-2000-no-mct": uid.JPEG2000,
    "htj2k": uid.HTJ2KLossless,
    "jpeg-xl": uid.UID("1.2.840.10008.1.2.4.110"),
    "hevc": uid.HEVCMP51,
}
NATIVE_CODECS = ("explicit", "implicit", "big-endian", "deflated")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How an instance stores its pixels."""

    codec: str = "explicit"
    photometric: str = "RGB"
    bits_stored: int = 8
    is_planar: bool = False
    is_sparse: bool = False
    has_undefined_lengths: bool = False
    offset_table: str = "basic"  # or "extended" or "none"
    fragment_count: int = 1
    part_count: int = 1  # of a concatenation
    tile_shape: tuple[int, int] = (32, 32)


PLAIN_LAYOUT = Layout()


def build_item(**values):
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def encode_frame(pixels, layout):
    if layout.photometric.startswith("YBR") and layout.codec not in {"jpeg", "jpeg-2000"}:
        pixels = convert_color_space(pixels, "RGB", "YBR_FULL")
    if layout.bits_stored != 8 and pixels.dtype == np.uint8:
        dtype = np.uint16 if layout.bits_stored > 8 else np.uint8
        pixels = np.rint(pixels * ((2**layout.bits_stored - 1) / 255)).astype(dtype)
    pixels = np.ascontiguousarray(pixels)
    match layout.codec:
        case "jpeg" if layout.photometric == "RGB":
            return imagecodecs.jpeg8_encode(pixels, 98, colorspace="RGB", outcolorspace="RGB")
        case "jpeg":
            subsampling = "422" if layout.photometric == "YBR_FULL_422" else "444"
            return imagecodecs.jpeg8_encode(pixels, 98, subsampling=subsampling)
        case "jpeg-lossless":
            return imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=layout.bits_stored)
        case "jpeg-ls":
            return imagecodecs.jpegls_encode(pixels)
        case "jpeg-2000" | "jpeg-2000-no-mct":
            return imagecodecs.jpeg2k_encode(
                pixels, codecformat="j2k", mct=layout.codec == "jpeg-2000"
            )
        case "htj2k":
            return imagecodecs.htj2k_encode(pixels, reversible=True)
        case "jpeg-xl":
            return imagecodecs.jpegxl_encode(pixels, lossless=True, effort=1)
        case "rle":
            return RLELosslessEncoder.encode(
                pixels,
                rows=pixels.shape[0],
                columns=pixels.shape[1],
                samples_per_pixel=3,
                number_of_frames=1,
                bits_allocated=8 * pixels.itemsize,
                bits_stored=layout.bits_stored,
                pixel_representation=0,
                photometric_interpretation=layout.photometric,
                planar_configuration=0,
            )
    if layout.photometric == "YBR_FULL_422":
        pairs = pixels.reshape(-1, 2, 3)
        pixels = np.c_[pairs[..., 0], pairs[..., 1:].mean(axis=1).round().astype(pixels.dtype)]
    elif layout.is_planar:
        pixels = np.moveaxis(pixels, 2, 0)
    if layout.codec == "big-endian":
        pixels = pixels.byteswap()
    if layout.codec == "deflated-frames":
        return zlib.compress(pixels.tobytes(), wbits=-zlib.MAX_WBITS)
    return pixels.tobytes()


def write_instance(
    path,
    layers,
    layout=PLAIN_LAYOUT,
    *,
    mpp=(0.5, 0.5),
    origin_mm=(20, 40),
    z_um=0,
    optical_path_count=1,
    **attributes,
):
    """Write `layers`: the focal planes of each optical path. A directory is one series.

    `mpp` is a pixel's width and height. Planes are 2 µm apart. `attributes` override the header's.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width = layers[0].shape[:2]
    tile_height, tile_width = layout.tile_shape
    plane_count = len(layers) // optical_path_count
    frames = []
    for layer_index, layer in enumerate(layers):
        path_index, plane_index = divmod(layer_index, plane_count)
        padding = [(0, -height % tile_height), (0, -width % tile_width), (0, 0)]
        padded = np.pad(layer, padding, "edge")
        for top in range(0, height, tile_height):
            for left in range(0, width, tile_width):
                tile = padded[top : top + tile_height, left : left + tile_width]
                position = (left, top, z_um + 2 * plane_index, str(path_index + 1))
                frames.append((encode_frame(tile, layout), position))
    if layout.is_sparse:
        frames = [frames[index] for index in np.random.default_rng(0).permutation(len(frames))]

    part_indices = np.array_split(np.arange(len(frames)), min(layout.part_count, len(frames)))
    for part_number, indices in enumerate(part_indices, 1):
        header = build_header(path, layout, layers[0], optical_path_count)
        header.SOPInstanceUID = uid.generate_uid()
        header.TotalPixelMatrixFocalPlanes = plane_count
        header.NumberOfFrames = len(indices)
        header.ImagedVolumeWidth = width * mpp[0] / 1000
        header.ImagedVolumeHeight = height * mpp[1] / 1000
        header.TotalPixelMatrixOriginSequence = [
            build_item(
                XOffsetInSlideCoordinateSystem=origin_mm[0],
                YOffsetInSlideCoordinateSystem=origin_mm[1],
                ZOffsetInSlideCoordinateSystem=z_um,
            )
        ]
        measures = build_item(
            PixelSpacing=[DSfloat(side / 1000, auto_format=True) for side in reversed(mpp)],
            SliceThickness=0.001,
            SpacingBetweenSlices=0.002,
        )
        header.SharedFunctionalGroupsSequence = [build_item(PixelMeasuresSequence=[measures])]
        if len(part_indices) > 1:
            header.ConcatenationUID = uid.generate_uid(entropy_srcs=[str(path)])
            header.SOPInstanceUIDOfConcatenationSource = header.ConcatenationUID
            header.InConcatenationNumber = part_number
            header.ConcatenationFrameOffsetNumber = int(indices[0])
        if layout.is_sparse:
            add_positions(header, [frames[index][1] for index in indices], layout)
        add_pixel_data(header, [frames[index][0] for index in indices], layout)
        for keyword, value in attributes.items():
            setattr(header, keyword, value)
        header.file_meta.MediaStorageSOPClassUID = header.SOPClassUID
        header.file_meta.MediaStorageSOPInstanceUID = header.SOPInstanceUID
        pydicom.filewriter.validate_file_meta(header.file_meta)
        header.preamble = bytes(128)
        header.file_meta.FileMetaInformationGroupLength = 0
        pydicom.dcmwrite(
            path if part_number == 1 else path.with_stem(f"{path.stem}-{part_number}"),
            header,
            implicit_vr=layout.codec == "implicit",
            little_endian=layout.codec != "big-endian",
            force_encoding=layout.codec in {"deflated-frames", "jpeg-xl"},  # unknown to pydicom
        )
    return path


def build_header(path, layout, pixels, optical_path_count):
    def derive_uid(role):
        return uid.generate_uid(entropy_srcs=[str(path.parent), role])

    header = build_item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        Modality="SM",
        PatientName="Secret^Patient",
        StudyInstanceUID=derive_uid("study"),
        SeriesInstanceUID=derive_uid("series"),
        FrameOfReferenceUID=derive_uid("frame of reference"),
        ContainerIdentifier="Secret-container",
        ContainerTypeCodeSequence=[],
        SpecimenDescriptionSequence=[
            build_item(
                SpecimenIdentifier="Secret-specimen",
                SpecimenUID=derive_uid("specimen"),
                IssuerOfTheSpecimenIdentifierSequence=[],
                SpecimenPreparationSequence=[],
            )
        ],
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        ImageOrientationSlide=[0, -1, 0, -1, 0, 0],
        DimensionOrganizationType="TILED_SPARSE" if layout.is_sparse else "TILED_FULL",
        TotalPixelMatrixRows=pixels.shape[0],
        TotalPixelMatrixColumns=pixels.shape[1],
        ImagedVolumeDepth=1,
        ExtendedDepthOfField="NO",
        FocusMethod="AUTO",
        Rows=layout.tile_shape[0],
        Columns=layout.tile_shape[1],
        SamplesPerPixel=pixels.shape[2],
        PhotometricInterpretation=layout.photometric,
        PlanarConfiguration=int(layout.is_planar),
        PixelRepresentation=0,
        BitsAllocated=8 if layout.bits_stored <= 8 else 16,
        BitsStored=layout.bits_stored,
        HighBit=layout.bits_stored - 1,
        NumberOfOpticalPaths=optical_path_count,
        OpticalPathSequence=[
            build_item(OpticalPathIdentifier=str(index + 1)) for index in range(optical_path_count)
        ],
    )
    header.file_meta = pydicom.FileMetaDataset()
    header.file_meta.TransferSyntaxUID = TRANSFER_SYNTAXES[layout.codec]
    return header


def add_positions(header, positions, layout):
    header.PerFrameFunctionalGroupsSequence = [
        build_item(
            PlanePositionSlideSequence=[
                build_item(
                    ColumnPositionInTotalImagePixelMatrix=left + 1,
                    RowPositionInTotalImagePixelMatrix=top + 1,
                    XOffsetInSlideCoordinateSystem=0,
                    YOffsetInSlideCoordinateSystem=0,
                    ZOffsetInSlideCoordinateSystem=z_um,
                )
            ],
            OpticalPathIdentificationSequence=[build_item(OpticalPathIdentifier=identifier)],
            FrameContentSequence=[build_item(DimensionIndexValues=[1, 1])],
        )
        for left, top, z_um, identifier in positions
    ]
    for element in header.iterall():
        if element.VR == "SQ" and layout.has_undefined_lengths:
            element.is_undefined_length = True
            for item in element.value:
                item.is_undefined_length_sequence_item = True


def add_pixel_data(header, frames, layout):
    if layout.codec in NATIVE_CODECS:
        header.add_new("PixelData", "OB" if layout.bits_stored <= 8 else "OW", b"".join(frames))
        return
    if layout.offset_table == "extended":
        data, offsets, lengths = encaps.encapsulate_extended(frames)
        header.ExtendedOffsetTable = offsets
        header.ExtendedOffsetTableLengths = lengths
    else:
        data = encaps.encapsulate(frames, layout.fragment_count, layout.offset_table == "basic")
    header.add_new("PixelData", "OB", data)
    header["PixelData"].is_undefined_length = True


def blur_image(pixels, sigma):
    return cv2.GaussianBlur(pixels, (0, 0), sigma)
