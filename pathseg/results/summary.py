"""The format of `summary.json`: its types, its status rule and its JSON Schema.

A result has up to four components, each computed by its own command. The top level of a `Summary`
describes the run that made the tissue labels, and its keys `cells`, `qc` and `cores` describe the
other runs. `pathseg.results.components` splits and merges them.

At run time every type here is a plain dict. Docstrings and `Field` descriptions appear in the
schema. A key is `NotRequired` if it applies only to some results, or an older release omitted it.
"""

from typing import Annotated, Any, Literal, NotRequired, TypedDict, get_args

from pydantic import Field, GetPydanticSchema, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

FORMAT_VERSION: Literal[2] = 2

ComponentName = Literal["labels", "cells", "qc", "cores"]
Status = Literal["done", "empty", "partial"]
MppOrigin = Literal["file", "option", "list"]

_Count = Annotated[int, Field(ge=0)]
_Measurement = Annotated[float, Field(ge=0)]
_Fraction = Annotated[float, Field(ge=0, le=1)]
_Colour = Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
_Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
_PixelSize = Annotated[
    list[Annotated[float, Field(gt=0)]],
    Field(min_length=2, max_length=2, description="Micrometres per pixel, in x and y."),
]


class SceneInfo(TypedDict):
    """The analysed scene of a file that has several. The index counts from 0."""

    name: str
    index: int
    count: int


class FocalPlaneInfo(TypedDict):
    """The analysed focal plane of a Z-stack. The index counts from 0."""

    index: int
    count: int


class LargeFileRecord(TypedDict):
    """Modification times and checksum of the input files that the fingerprint only samples."""

    modified_ns: list[int]
    crc32: Annotated[str | None, Field(description="Null if the run ended before the checksum.")]


class InputInfo(TypedDict):
    """The analysed slide or image. Sizes are in level-0 pixels; mpp is null without a scale."""

    name: Annotated[str, Field(description="The file's name, or the id that replaces it.")]
    key: Annotated[str, Field(description="A hash of the file's path.")]
    path: NotRequired[Annotated[str | None, Field(description="Null for an array, or with an id.")]]
    fingerprint: Annotated[_Sha256, Field(description="A hash of the file's content.")]
    format: str
    width: _Count
    height: _Count
    origin: NotRequired[
        Annotated[
            list[int],
            Field(
                min_length=2,
                max_length=2,
                description="X and Y of the scanned area on the scanner's whole canvas.",
            ),
        ]
    ]
    mpp: _PixelSize | None
    mpp_from: Annotated[
        MppOrigin | None, Field(description="The source of mpp: the file, an option or a list.")
    ]
    scene: NotRequired[SceneInfo]
    focal_plane: NotRequired[FocalPlaneInfo]
    large_files: NotRequired[LargeFileRecord]


class ModelInfo(TypedDict):
    """The model or method of a run."""

    name: str
    domain: Annotated[str, Field(description="The tissue and stain that the model is for.")]
    sha256: Annotated[
        str | None,
        Field(description="Of the weights and their settings. Without weights, a name or null."),
    ]


class CommonSettings(TypedDict):
    """Every setting that the result depends on. Each method adds its own keys to these."""

    analysis_mpp: _Measurement | None
    tissue: dict[str, Any]
    block_size: _Count
    roi: Annotated[str | None, Field(description="A hash of the region.")]


class Provenance(TypedDict):
    """All that a component depends on. It is known before the run starts."""

    input: InputInfo
    model: ModelInfo
    settings: Annotated[
        dict[str, Any],
        GetPydanticSchema(lambda _source, handler: handler.generate_schema(CommonSettings)),
    ]


OodCheck = Literal["colour", "features", "pixel_size", "outliers"]
OodStatus = Literal[
    "in_distribution", "inconclusive", "out_of_distribution", "colour_only", "not_checked"
]


class TrustInfo(TypedDict):
    """Quality metrics, as fractions of the tissue. A metric that does not apply is null."""

    ood_status: NotRequired[
        Annotated[OodStatus, Field(description="Whether the tissue resembles the training data.")]
    ]
    ood_checks: NotRequired[
        Annotated[
            list[OodCheck], Field(description="The out-of-distribution tests that the model has.")
        ]
    ]
    calibrated: Annotated[
        bool, Field(description="Whether the uncertainty was calibrated on validation images.")
    ]
    mean_uncertainty: Annotated[
        _Fraction | None, Field(description="The expected fraction of wrong pixels.")
    ]
    unfamiliar_share: Annotated[
        _Fraction | None, Field(description="Tissue that failed an out-of-distribution test.")
    ]
    out_of_focus_share: Annotated[
        _Fraction | None, Field(description="Tissue that is out of focus.")
    ]
    ink_share: Annotated[
        _Fraction | None, Field(description="Pen, as a fraction of tissue and pen together.")
    ]


class QualityArea(TypedDict):
    """The area of a class of the quality mask, and its fraction of all that is not glass."""

    area_mm2: _Measurement | None
    fraction: _Fraction


class QualityInfo(TypedDict):
    """The quality mask of the whole slide: its size in pixels, its classes, and the focus."""

    width: _Count
    height: _Count
    classes: Annotated[
        dict[str, QualityArea],
        Field(description="By name: tissue, pen, foreign_object, fold and out_of_focus."),
    ]
    sharpness: Annotated[_Measurement | None, Field(description="Null if it was not measured.")]
    model_sha256: Annotated[_Sha256 | None, Field(description="Of the network, if it was run.")]


class UnreadableInfo(TypedDict):
    """The area of corrupt tiles, and their bounding boxes as X, Y, W and H at level 0."""

    area_mm2: _Measurement | None
    boxes: list[Annotated[list[_Count], Field(min_length=4, max_length=4)]]


class RunInfo(Provenance):
    """The outcome and the environment of a run."""

    status: Status
    warnings: list[str]
    trust: NotRequired[TrustInfo]
    quality: NotRequired[QualityInfo]
    unreadable: NotRequired[UnreadableInfo]
    device: NotRequired[Literal["cpu", "cuda"]]
    versions: Annotated[
        dict[str, str],
        Field(
            description="Of pathseg, and of the libraries that computed the result.",
            json_schema_extra={"required": ["pathseg"]},
        ),
    ]
    notice: Annotated[str, Field(description="For research use; not a medical device.")]


class RunSummary(RunInfo):
    """The keys that the summaries of all components have."""

    files: Annotated[list[str], Field(description="The other files of the result.")]
    seconds: Annotated[
        dict[str, float],
        Field(
            description="By stage. tissue, pyramid, regions, pictures, exports and total are "
            "elapsed time, without a hidden MRF's fit. The others are summed over "
            "the workers.",
            json_schema_extra={"required": ["total"]},
        ),
    ]


class ClassArea(TypedDict):
    """A tissue class, and its area in label pixels and in mm²."""

    label: Annotated[int, Field(description="The class's value in the label image.", ge=1, le=254)]
    name: str
    colour: _Colour
    pixels: Annotated[_Count, Field(description="Its number of pixels in the label image.")]
    area_mm2: _Measurement | None
    is_tissue: NotRequired[
        Annotated[bool, Field(description="False for a class outside the tissue area, as lumens.")]
    ]


class LabelImageInfo(TypedDict):
    """The size and the resolution of the label image."""

    width: _Count
    height: _Count
    mpp: _PixelSize | None
    region_tolerance_um: Annotated[
        _Measurement | None,
        Field(description="The maximum distance of a polygon from the edges of its label pixels."),
    ]
    uncertainty_step: NotRequired[
        Annotated[
            int, Field(description="The side of an uncertainty pixel, in label pixels.", ge=1)
        ]
    ]


class EditInfo(TypedDict):
    """The number of saved corrections, and a hash of edits.geojson."""

    strokes: _Count
    sha256: _Sha256


class LabelSummary(RunSummary):
    """The component that `pathseg segment` and `pathseg refine` compute."""

    format_version: Literal[1, 2]
    classes: list[ClassArea]
    labels: LabelImageInfo
    edits: NotRequired[EditInfo]


class CellClassCount(TypedDict):
    """The number and the density of the cells of one class."""

    name: str
    colour: _Colour
    count: _Count
    per_mm2: _Measurement | None


class AllredScore(TypedDict):
    """The Allred score, which is the sum of the proportion and intensity scores."""

    proportion: _Count
    intensity: _Count
    score: _Count


class HotSpotSummary(TypedDict):
    """A disc with a high percentage of positive cells. Its centre is in level-0 pixels."""

    x: float
    y: float
    cells: _Count
    percent_positive: float


class IhcSummary(TypedDict):
    """Immunohistochemistry scores. One is null if the marker lacks it, or it cannot be computed."""

    marker: NotRequired[str | None]
    compartment: NotRequired[Literal["nucleus", "cytoplasm", "membrane"]]
    thresholds: NotRequired[Annotated[list[float], Field(description="DAB of 1+, 2+ and 3+.")]]
    over: Annotated[str, Field(description="Which cells were scored.")]
    cells: Annotated[_Count, Field(description="The number of scored cells.")]
    grades: Annotated[dict[str, _Count], Field(description="The number of cells of each grade.")]
    percent_positive: float | None
    interval: Annotated[list[float] | None, Field(description="95% interval of percent_positive.")]
    h_score: float | None
    allred: AllredScore | None
    hot_spots: list[HotSpotSummary]
    h_score_interval: NotRequired[list[float] | None]
    her2_score: NotRequired[Annotated[str | None, Field(description="0, 1+, 2+ or 3+.")]]
    tumour_proportion_score: NotRequired[float | None]
    positive_per_mm2: NotRequired[float | None]
    positive_per_mm2_interval: NotRequired[list[float] | None]
    reason: NotRequired[Annotated[str | None, Field(description="Why the marker has no score.")]]


class FeatureStatistics(TypedDict):
    """The distribution of one feature of the cell graphs."""

    count: float | None
    mean: float | None
    sd: float | None
    min_max_ratio: float | None
    disorder: float | None


class CellCounts(TypedDict):
    """The counts and scores of the cells in one area."""

    count: _Count
    area_mm2: _Measurement | None
    per_mm2: _Measurement | None
    classes: list[CellClassCount]
    ihc: IhcSummary | None
    architecture: Annotated[
        dict[str, FeatureStatistics | None],
        Field(description="Statistics of the Voronoi, Delaunay and spanning graphs."),
    ]


class RegionCounts(CellCounts):
    """The counts and scores of the cells in one tissue class, ROI or core."""

    kind: Literal["tissue", "roi", "core"]
    name: str


class SlideCounts(CellCounts):
    """The counts and scores of all cells, and of those in each region."""

    regions: list[RegionCounts]


class CellSummary(RunSummary, SlideCounts):
    """The component that `pathseg cells` computes."""

    length_unit: Literal["um", "px"]
    white: Annotated[list[float], Field(description="The background colour, as R, G and B.")]
    stain_vectors: NotRequired[
        Annotated[
            list[list[float]] | None, Field(description="Of haematoxylin and DAB, as R, G and B.")
        ]
    ]
    tissue_labels: Annotated[
        str | None, Field(description="A hash of the labels that the cells were counted by.")
    ]
    cores_digest: NotRequired[
        Annotated[
            str | None, Field(description="The `digest` of the cores that they were scored by.")
        ]
    ]


class StainInfo(TypedDict):
    """The stain of the tissue, and its base-10 optical densities. Null where one does not apply."""

    name: Literal["he", "ihc", "other"]
    total_od: _Measurement
    haematoxylin_od: _Measurement | None
    eosin_od: _Measurement | None
    dab_od: _Measurement | None


class QcSummary(RunSummary):
    """The component that `pathseg qc` computes. It always has `quality`."""

    classes: Annotated[list[ClassArea], Field(description="Those of qc-mask.png.")]
    stain: Annotated[StainInfo | None, Field(description="Null without brightfield tissue.")]


class CoreSummary(RunSummary):
    """The component that `pathseg dearray` computes."""

    row_count: _Count
    column_count: _Count
    count: Annotated[_Count, Field(description="Of the cores that are not missing.")]
    missing_count: _Count
    is_corrected: Annotated[bool, Field(description="Whether a user replaced cores.geojson.")]
    digest: Annotated[_Sha256, Field(description="Of the cores' names and outlines.")]
    geojson_sha256: Annotated[_Sha256, Field(description="Of the file behind cores.csv.")]
    core_map_sha256: _Sha256 | None
    metadata: Annotated[
        dict[str, dict[str, str]], Field(description="The core map's columns, by core name.")
    ]


class DicomCodeInfo(TypedDict):
    """The coded concept that the user gave for a class."""

    scheme: str
    value: str
    meaning: str


class FileSize(TypedDict):
    """The size of a file, or the total of the files of a Zarr store."""

    bytes: int
    file_count: int


class Summary(RunSummary):
    """Keys may be added within a format version; none is removed or changes its meaning."""

    format_version: Literal[1, 2]
    classes: Annotated[
        list[ClassArea], Field(description="Tissue classes. Empty if the result has no labels.")
    ]
    labels: NotRequired[LabelImageInfo]
    edits: NotRequired[EditInfo]
    cells: NotRequired[CellSummary]
    qc: NotRequired[QcSummary]
    cores: NotRequired[CoreSummary]
    dicom_codes: NotRequired[
        Annotated[
            dict[str, DicomCodeInfo],
            Field(description="The codes given for a DICOM export, by class."),
        ]
    ]
    file_sizes: NotRequired[
        Annotated[
            dict[str, FileSize], Field(description="By file name. A rerun detects damage by them.")
        ]
    ]


def compute_status(*, has_unreadable_tiles: bool, has_content: bool) -> Status:
    """Return the status of one component of a result.

    Parameters
    ----------
    has_unreadable_tiles : bool
        Whether corrupt tiles left some of the slide unanalysed.
    has_content : bool
        Whether the component has at least one labelled pixel, or one cell.
    """
    if has_unreadable_tiles:
        return "partial"
    return "done" if has_content else "empty"


class _SchemaGenerator(GenerateJsonSchema):
    """Omits the title of each key, which would only repeat its name."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def generate_schema() -> dict[str, Any]:
    """Generate the JSON Schema of `summary.json` from `Summary`.

    >>> generate_schema()["properties"]["status"]["enum"]
    ['done', 'empty', 'partial']
    """
    schema = TypeAdapter(Summary).json_schema(schema_generator=_SchemaGenerator)
    header = {
        "$schema": _SchemaGenerator.schema_dialect,
        "title": f"summary.json of a pathseg result, up to format {FORMAT_VERSION}",
        "anyOf": [{"required": [name]} for name in get_args(ComponentName)],
    }
    return header | {key: value for key, value in schema.items() if key not in header}
