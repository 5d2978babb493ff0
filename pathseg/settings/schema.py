"""Every setting, as the CLI, the API and TOML files set it. Lengths are in µm.

The names of the fields are stored in results and bundles, so they cannot change. Their docstrings
are the settings reference of the manual.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from pathseg.utils.limits import MAX_CLASSES, MAX_MPP, MIN_MPP

Stage = Literal["grid", "dense"]
CellStage = Literal["radial", "graph"]
LearnedCrfTerm = Literal["weights", "compatibility"]
ExportFormat = Literal["png", "ome-tiff", "asap-xml", "dicom-seg", "dicom-ann"]
GridSolver = Literal["icm", "mean-field", "bp", "graph-cut", "gibbs", "mpm", "annealing"]
ColourSpace = Literal["lab", "stain", "channels"]
Marker = Literal["ki67", "er", "pr", "her2", "cd3", "cd8", "pd-l1"]
Compartment = Literal["nucleus", "cytoplasm", "membrane"]
MapKind = Literal["auto", "probabilities", "logits", "labels"]
# Values of `model`. The first two name methods that have no bundle.
HMRF = "hmrf"
CYTOLOGY = "cytology"
NUCLEI = "nuclei"
DEFAULT_MODEL = "tissue"
DEFAULT_BLOCK_SIZE = 1280
DEFAULT_EXPANSION_UM = 5.0
Positive = Annotated[float, Field(gt=0)]
UnitFraction = Annotated[float, Field(ge=0, le=1)]
Mpp = Annotated[float, Field(ge=MIN_MPP, le=MAX_MPP)]


def _parse_word_list(value: Any) -> Any:
    """Convert "grid,dense" or a list to lower-case words; "none" is the empty list."""
    words = value.split(",") if isinstance(value, str) else value
    if not isinstance(words, list | tuple):
        return value
    normalised_words = (str(word).strip().lower() for word in words)
    return [word for word in normalised_words if word not in {"", "none"}]


def split_at_commas(value: Any) -> Any:
    """Convert "a,b" to a list; return any other `value` unchanged."""
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _parse_class_count(value: Any) -> Any:
    """Convert "auto" to None, which lets the hidden MRF choose the number of classes."""
    return None if isinstance(value, str) and value.strip().lower() == "auto" else value


def _normalise_marker_name(value: Any) -> Any:
    """Convert "Ki-67" to "ki67", and "PDL1" to "pd-l1"."""
    if not isinstance(value, str):
        return value
    return "".join(filter(str.isalnum, value)).lower().replace("pdl1", "pd-l1")


def _normalise_stain_name(value: Any) -> Any:
    """Convert "H&E" to "he". Raise `ValueError` if `value` names a marker."""
    marker = _normalise_marker_name(value)
    if marker in get_args(Marker):
        raise ValueError(f"That is a marker: pass --marker {marker}, or set ihc.marker")
    return value.lower().replace("&", "") if isinstance(value, str) else value


def _check_distinct_names(names: list[str]) -> list[str]:
    if len(set(names) - {""}) < len(names):
        raise ValueError("Class names must be distinct and not empty")
    return names


ClassNames = Annotated[
    list[str], BeforeValidator(split_at_commas), AfterValidator(_check_distinct_names)
]
Stages = Annotated[list[Stage], BeforeValidator(_parse_word_list)]
Matrix = list[list[Annotated[float, Field(ge=-1000, le=1000)]]]
Weights = Annotated[list[Positive], BeforeValidator(split_at_commas)]


def _format_roi(value: Any) -> Any:
    """Convert a box of four numbers to "X,Y,W,H", and a shapely geometry to WKT."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return getattr(value, "wkt", value)


def _parse_name_pairs(value: Any) -> Any:
    """Convert "a=b,c=d" to a dictionary; return any other `value` unchanged."""
    if not isinstance(value, str):
        return value
    pairs = [pair.rpartition("=") for pair in value.split(",")]
    if not all(old.strip() and new.strip() for old, _, new in pairs):
        raise ValueError("Give OLD=NEW pairs, with commas between them")
    return {old.strip(): new.strip() for old, _, new in pairs}


class Section(BaseModel):
    """An immutable group of settings that rejects unknown names and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class GridSettings(Section):
    """The CRF on the network's patch grid. It favours one class for nearby, similar patches."""

    weight: float = Field(default=2.0, ge=0, le=1000)
    """The weight of the pairwise potential. A higher value smooths more; 0 disables the stage."""
    sigma_um: Positive = 20.0
    """The spatial standard deviation of the Gaussian kernel; at most 8 patches."""
    feature_sigma: Positive = 1.0
    """The kernel's standard deviation in the space of the network's features."""
    iterations: int = Field(default=2, ge=0, le=100)
    """The number of mean-field updates. Other solvers ignore it."""
    compatibility: Matrix | None = None
    """The K × K label compatibility matrix: the cost of each pair of classes, for mean field only.
    `[]` is the Potts model, with a cost of 1 wherever labels differ. Other solvers use that in
    place of a model's learned matrix."""


class DenseSettings(Section):
    """The CRF on pixels. Its bilateral kernel compares both RGB and the learned guide image."""

    backend: Literal["numba", "pydensecrf"] = "numba"
    """The implementation. `pydensecrf` is installed separately."""
    edge_weight: float = Field(default=8.0, ge=0, le=1000)
    """The weight of the bilateral kernel, which moves boundaries onto the image's edges."""
    edge_sigma_um: Positive = 7.0
    """The spatial standard deviation of the bilateral kernel."""
    colour_sigma: Positive = 60.0
    """Its standard deviation in RGB, on the scale 0 to 255."""
    feature_sigma: Positive = 1.0
    """Its standard deviation in the values of the network's guide image."""
    smooth_weight: float = Field(default=0.0, ge=0, le=1000)
    """The weight of the smoothness kernel, which ignores colour and removes small regions."""
    smooth_sigma_um: Positive = 1.5
    """The spatial standard deviation of the smoothness kernel."""
    certain_margin: Positive = 4.0
    """The CRF skips pixels whose best class leads by this many logits; on the fast path only."""
    iterations: int = Field(default=2, ge=0, le=100)
    """The number of mean-field updates."""
    compatibility: Matrix | None = None
    """The label compatibility matrix, as in `grid`; on the fast path only."""


class TissueSettings(Section):
    """The quality mask: which parts of a slide are analysed."""

    detect: bool = True
    """Whether to detect tissue. `false` analyses the whole image, including glass."""
    mask: str | None = None
    """A mask image or annotation file that replaces the detected mask, or a directory with one for
    each slide."""
    drop_ink: bool = True
    """Whether to exclude pen marks. `hmrf` and `refine` exclude them only if this is set."""
    drop_artefacts: bool = True
    """Whether to exclude folds and foreign objects, such as bubbles and dust."""
    drop_blur: bool = False
    """Whether to exclude tissue that is out of focus."""
    inpaint_ink: bool = False
    """Whether to fill pen marks from the surrounding colours, and label them too."""
    min_contrast: Positive = 0.04
    """The approximate minimum optical density of tissue against the glass. A lower value amplifies
    faint stains before tissue is detected."""
    max_hole_um2: float = Field(default=10e6, ge=0)
    """The area of the largest enclosed space, such as a lumen, that is analysed."""


class HmrfSettings(Section):
    """A hidden MRF: how it is fitted, and the field that labels with the fit."""

    fit: Literal["batch", "each"] = "batch"
    """`batch` fits one model to all inputs, so that a class means the same in each. `each` fits one
    to each input, for mixed stains."""
    colour_space: ColourSpace = "lab"
    """`lab` is CIELAB with the lightness halved. `stain` is the densities of haematoxylin, eosin
    and DAB. `channels` is the stored values, and is required unless the image is 8-bit RGB."""
    mixture: Literal["shared", "full", "k-means", "fuzzy"] = "shared"
    """The model of each class's colours. `shared` has one covariance for all classes, which puts
    boundaries halfway between colours, and `full` has one for each. `fuzzy` is fuzzy c-means, with
    its own solver."""
    coupling: float | None = Field(default=None, ge=0, le=1000)
    """The Potts weight: the cost of two neighbours with different labels. It is estimated by
    default. Lower it to keep smaller objects; the solver `icm` hardly responds to it."""
    connectivity: Literal[4, 8] = 8
    """The number of neighbours of a pixel."""
    iterations: int = Field(default=20, ge=0, le=1000)
    """The number of EM iterations."""
    seed: int = Field(default=0, ge=0, le=2**31)
    """The random seed of EM's sampling, and of the stochastic solvers."""
    field: Literal["grid", "superpixels", "hidden"] = "grid"
    """`grid` labels each pixel. `superpixels` labels each superpixel, by graph cut. `hidden` is
    SegSALSA's hidden fields, with its own solver."""
    contrast: bool = False
    """Whether the grid is contrast-sensitive, with a weaker coupling across image edges."""
    superpixel_um: Positive = 8.0
    """The size of a superpixel. It is rounded to 4, 8, 16 or 32 px."""
    class_weights: Weights = []
    """A factor on each class's odds, such as `[3, 1, 1]` to find more of the darkest class."""


class MapSettings(Section):
    """How `refine` reads other tools' maps."""

    kind: MapKind = "auto"
    """What all the maps hold. `auto` infers it from their values."""
    weights: Weights = []
    """The weight of each map. Maps are fused as a weighted mean of log-probabilities."""
    confidence: float = Field(default=0.8, gt=0.5, le=0.9999)
    """For a map of hard labels: the odds of a label against each other class are `confidence` to 1
    - `confidence`."""
    class_names: ClassNames = []
    """The names of the maps' classes, in order. Default: `class 0`, `class 1` and so on."""


# The logit that a class, the outer key, adds to each cell class, the inner key.
Compatibilities = dict[str, dict[str, Annotated[float, Field(ge=-100, le=100)]]]


class CellSettings(Section):
    """Instance segmentation and classification of nuclei."""

    refine: Annotated[list[CellStage], BeforeValidator(_parse_word_list)] = ["graph"]
    """The stages after the watershed. `radial` moves each outline onto the image's edges, and
    `graph` is the CRF over cell classes."""
    threshold: float = Field(default=0.5, gt=0, lt=1)
    """The probability from which a pixel belongs to a nucleus. For `hmrf`, it is a fraction of the
    contrast between the background and the nuclei (0.65)."""
    split_depth: Positive = 0.1
    """The minimum prominence of a peak of the distance map that starts a separate nucleus. Raise it
    if nuclei are split, and lower it if they are merged. A network's map runs from 0 to 1; that of
    `hmrf` is approximately in µm (0.3)."""
    split_top: Positive = 0.7
    """The distance map is clipped at this value, so that large nuclei are not split."""
    min_peak: float = Field(default=0.5, ge=0)
    """An object is dropped if its maximum in the distance map is below this value."""
    min_area_um2: float = Field(default=3.0, ge=0)
    """A nucleus with a smaller area is dropped."""
    # Limited, because the neighbours that stop an expansion must lie within a block's halo.
    expansion_um: float = Field(default=DEFAULT_EXPANSION_UM, ge=0, le=10)
    """The distance by which a nucleus is expanded to a whole cell, as in QuPath's cell expansion. 0
    gives only nuclei."""
    radial_stiffness: float = Field(default=5.0, ge=0, le=1000)
    """The pairwise weight of the contour MRF in the stage `radial`. A higher value gives smoother
    outlines."""
    radial_anchor: float = Field(default=3.0, ge=0, le=1000)
    """The unary weight of a vertex's displacement in that MRF. A higher value keeps outlines closer
    to the watershed's."""
    graph_weight: float = Field(default=1.0, ge=0, le=1000)
    """The weight of the pairwise potential between neighbouring cells."""
    region_weight: float = Field(default=0.5, ge=0, le=1000)
    """The weight of the mean class scores of the cells within `region_um`."""
    region_um: float = Field(default=30.0, ge=10, le=1000)
    """The range over which those scores are averaged."""
    neighbour_um: float = Field(default=50.0, ge=5, le=1000)
    """The maximum distance between neighbours, in the CRF and in the graph statistics."""
    classifier: str | None = None
    """A JSON file of cell classes that were taught in the viewer. They replace the model's."""
    tissue_model: str | None = None
    """A tissue model whose class probabilities at each cell enter the CRF."""
    score_weight: float | None = Field(default=None, gt=0, le=1000)
    """The weight of the network's class scores for the cell itself."""
    tissue_compatibility: Compatibilities | None = None
    """The logit that each tissue class adds to each cell class, as
    `tissue_compatibility.TISSUE_CLASS.CELL_CLASS`."""
    neighbour_compatibility: Compatibilities | None = None
    """The logit that a neighbour's class adds to each cell class, as
    `neighbour_compatibility.CLASS.CLASS`."""


def _check_ihc_thresholds(values: list[float]) -> list[float]:
    if len(values) != 3 or not values[0] < values[1] < values[2]:
        raise ValueError("Give three increasing densities, for 1+, 2+ and 3+")
    return values


def _check_stain_vectors(vectors: list[list[float]]) -> list[list[float]]:
    if [len(vector) for vector in vectors] != [3, 3] or min(map(min, vectors)) < 0:
        raise ValueError("Give the red, green and blue densities of haematoxylin, and those of DAB")
    haematoxylin, dab = vectors
    if haematoxylin[0] <= haematoxylin[2] or dab[2] <= dab[0]:
        raise ValueError("Haematoxylin, the first, must absorb more red than blue, and DAB less")
    return vectors


class IhcSettings(Section):
    """How an IHC marker is scored. Densities are optical densities, to base 10."""

    marker: Annotated[Marker | None, BeforeValidator(_normalise_marker_name)] = None
    """The antibody. It implies `stain = "ihc"`, and selects the compartment, the scores and the
    default thresholds."""
    compartment: Compartment | None = None
    """Where DAB is measured. Default: the marker's compartment or, without a marker, the one that
    holds most of the slide's DAB."""
    thresholds: Annotated[Weights, AfterValidator(_check_ihc_thresholds)] | None = None
    """The three DAB densities from which a cell is 1+, 2+ and 3+. The default depends on the
    marker; `measure` defaults to those that `cells` used."""
    stain_vectors: Annotated[list[list[float]], AfterValidator(_check_stain_vectors)] | None = None
    """The RGB densities of haematoxylin and DAB, such as
    `[[0.65, 0.70, 0.29], [0.27, 0.57, 0.78]]`. Default: estimated from each slide."""
    tumour_class: str | None = None
    """The cell or tissue class whose cells are scored. Default: found by its name."""
    restain: bool | None = None
    """Whether nuclei are detected on a copy of the image with a standard counterstain. Default:
    true for the shipped models."""
    check_nuclear: bool = True
    """Whether to check that the DAB lies in the scored compartment. `false` scores the requested
    compartment, or the nucleus, regardless."""
    hot_spot_um: float = Field(default=500.0, ge=20, le=10_000)
    """The diameter of a hot spot."""
    hot_spot_cells: int = Field(default=100, ge=1)
    """The minimum number of cells in a hot spot."""
    hot_spots: int = Field(default=3, ge=0, le=100)
    """The number of hot spots that are reported."""


class MeasurementSettings(Section):
    """`pathseg measure`. A class setting takes several names, in any letter case."""

    tumour_class: ClassNames = []
    """The tissue class of tumour. Default: `tumour` or `tumor`; else `carcinoma` or `cancer`; else
    `epithelium`. For IHC scores, a cell class of that name comes first."""
    stroma_class: ClassNames = []
    """The tissue class of stroma. Default: `stroma`; else `other`, in a model of two classes."""
    lymphocyte_class: ClassNames = []
    """The cell class of lymphocytes. Default: `lymphocyte`; else `immune` or `inflammatory`. With
    CD3 or CD8, the positive cells are the lymphocytes."""
    margin_um: float = Field(default=500.0, ge=1, le=10_000)
    """The width of the margin on each side of the invasive front."""
    bed_gap_um: float = Field(default=500.0, ge=0, le=5000)
    """The widest gap between tumour nests that is part of the tumour bed."""
    min_nest_um2: float = Field(default=1000.0, ge=0)
    """A tumour nest with a smaller area is ignored when the tumour bed is outlined."""
    objects: ClassNames = []
    """A tissue class to divide into objects, such as glands or nests, that are measured one by
    one."""
    neck_ratio: float = Field(default=0.6, gt=0, lt=1)
    """Touching objects are separated at a neck that is narrower than approximately this fraction of
    the smaller one."""
    min_object_um2: float = Field(default=500.0, ge=0)
    """An object with a smaller area is dropped."""
    metadata: str | None = None
    """A CSV file whose columns are added to the tables, with a row for each slide or patient."""
    patient_column: str | None = None
    """The column by which slides and cores are pooled. Default: `patient`, `patient_id`, `case` or
    `case_id`."""


class DicomCode(Section):
    """A coded concept, within DICOM's lengths."""

    scheme: str = Field(pattern=r"^[\w.-]{1,16}$")
    """The coding scheme designator, such as `SCT` for SNOMED CT."""
    value: str = Field(pattern=r"^[\w.:-]{1,64}$")
    """The code value."""
    meaning: str = Field(min_length=1, max_length=64)
    """The code meaning: the concept's name."""


class DicomSettings(Section):
    """The DICOM exports."""

    codes: dict[str, DicomCode] = Field(default_factory=dict)
    """The coded concept of each class, by class name."""


class LabelSettings(Section):
    """How a data set's masks and annotations are read."""

    rename: Annotated[dict[str, str], BeforeValidator(_parse_name_pairs)] = {}
    """The new class, or `ignore`, of each class name, `#rrggbb` colour or mask value. Several may
    share a class. Letter case is ignored."""
    outside: str | None = None
    """The class of all tissue outside the annotations, for exhaustively annotated images. Default:
    that tissue is ignored."""
    instances: bool = False
    """Whether the masks are instance masks, whose values above 0 are all the second class."""
    cells: bool = False
    """Whether the labels mark nuclei, for a cell model."""
    stroke_um: float = Field(default=0.0, ge=0)
    """The width with which points and lines are drawn as labels. 0 skips them."""


class DatasetSettings(Section):
    """One data set of a mixture: where it lies, how its labels are read, and its weight."""

    directory: str | None = None
    """The set's directory, relative to the command's data directory. Default: the table's name.
    Several tables may share one."""
    index: str = "index.csv"
    """The set's CSV file, in `directory` or beside the configuration file. The paths in it are
    relative to `directory`."""
    # Checkpoint keys hash the repr, and already include the paths of the masks.
    mask_column: str = Field(default="mask", min_length=1, repr=False)
    """The column of `index` that lists the masks, for a set that has several kinds."""
    where: dict[str, ClassNames] = {}
    """The accepted values of any columns of `index`, such as `{ grade = ["low"] }`."""
    weight: float = Field(default=1.0, ge=0)
    """The relative probability that a crop is drawn from this set. 0 excludes the set."""
    mpp: Mpp | None = None
    """The pixel size of images that state none, in µm."""
    class_names: ClassNames = []
    """The names of this set's mask values. With `nuclei`, they count from 1."""
    rename: Annotated[dict[str, str], BeforeValidator(_parse_name_pairs)] = {}
    """As `labels.rename`, for this set."""
    outside: str | None = None
    """As `labels.outside`, for this set."""
    white_level: int | None = Field(default=None, ge=50, le=255)
    """The pixel value of white, for dark tiles that show no glass."""
    label: str | None = None
    """One label that replaces the labels of every image. A partial label of all classes leaves the
    choice to a teacher."""
    nuclei: bool = False
    """Whether a tissue model's labels are derived from classified nuclei, as regions around
    them."""
    aggregate_class: str | None = None
    """With `nuclei`: a class of a partial label that applies where its nuclei cover over 20% of the
    area, and is excluded where they cover under 8%."""

    @classmethod
    def from_path(cls, path: Path) -> DatasetSettings:
        """Return the settings that locate the CSV or the directory at `path`."""
        path = path.absolute()
        if path.is_file():
            return cls(directory=str(path.parent), index=path.name)
        return cls(directory=str(path))


def _parse_dataset_paths(value: Any) -> Any:
    """Convert a path, or a list of paths, to data sets by name."""
    paths = [value] if isinstance(value, str) else value
    if isinstance(paths, list | tuple):
        return {str(path): DatasetSettings.from_path(Path(path)) for path in paths}
    return value


# Images that a model is not for, on which its out-of-distribution detector is fitted.
Outliers = Annotated[dict[str, DatasetSettings], BeforeValidator(_parse_dataset_paths)]


class ArchitectureSettings(Section):
    """A network's architecture. It is stored with the weights, for fine-tuning."""

    encoder: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    """A timm model with feature maps, or a directory with its `config.json` and
    `model.safetensors`."""
    coarsest_stride: Literal[8, 16, 32] = 32
    """8 or 16 omits the encoder's last stages, which is faster and sees less context."""
    detail_stride: Literal[1, 2] | None = None
    """The stride of additional pixel-level scores, from a light decoder."""
    patch_size: int | None = Field(default=None, ge=32, le=512, multiple_of=32)
    """The side of a patch in pixels, to train a patch classifier instead of a segmenter."""
    wide_context: bool = False
    """Whether to add a second network with twice the field of view."""
    crf_layers: Stages = ["grid", "dense"]
    """The CRFs that the network is trained through. The others use colour alone."""


class TrainSettings(ArchitectureSettings):
    """The architecture, budget, losses, augmentation and model card of a training run."""

    pretrained: bool = True
    """Whether to start from ImageNet weights. `false` starts from random ones, with no download."""
    start_from: str | None = None
    """A shipped or trained model to fine-tune. The classes may differ; its architecture, resolution
    and class order are the defaults."""
    start_share: UnitFraction = 0.0
    """The fraction of the weights of `start_from` that is mixed into the final weights."""
    teacher: str | None = None
    """A larger model to distil, which labels the pixels that the data leaves unlabelled."""
    minutes: Positive = 10.0
    """The time budget of the whole command."""
    steps: int | None = Field(default=None, ge=1)
    """An exact number of optimiser steps, in place of the time budget."""
    mpp: Mpp | None = None
    """The model's resolution, in µm per pixel. Default: the median of the images, where a slide
    counts as 1 or coarser."""
    fundus: bool = False
    """Whether the images are fundus photographs, which are scaled by their field of view and
    corrected for uneven illumination."""
    field_diameter: int | None = Field(default=None, ge=128, le=4096)
    """With `fundus`: the diameter of the scaled field of view, in pixels. Default: the median."""
    learn_crf: Annotated[list[LearnedCrfTerm], BeforeValidator(_parse_word_list)] = []
    """The parameters that the CRF layers learn: the kernel `weights` with the colour range, and the
    label `compatibility`."""
    crf_start: float = Field(default=0.0, ge=0, lt=1)
    """The fraction of the training after which the CRF layers are added. Without them, a step
    takes about 60% of the time."""
    crf_loss: float = Field(default=0.0, ge=0, le=100)
    """The weight of the CRF loss, which regularises training on scribbles or points."""
    dice_loss: float = Field(default=0.0, ge=0, le=100)
    """The weight of the Dice loss, which is added to cross-entropy."""
    balanced_share: UnitFraction = 0.5
    """The fraction of crops that are sampled equally from each class, and not by area. A cell model
    also weights rare classes more."""
    logit_offsets: dict[str, Annotated[float, Field(ge=-100, le=100)]] = {}
    """By tissue class, a value that is added to its logit after training. A negative one corrects
    for a class that the crops show more often than slides do."""
    crop_size: int = Field(default=192, ge=64, multiple_of=32)
    """The side of a training crop, in pixels."""
    batch_size: int = Field(default=24, ge=4)
    """The number of crops in a step."""
    learning_rate: Positive = 2e-3
    """The peak learning rate of AdamW. It falls linearly over the run."""
    weight_decay: float = Field(default=0.05, ge=0)
    """The weight decay of AdamW."""
    tile_share: UnitFraction = 0.2
    """The fraction of crops that are assembled from small images with one `label` each."""
    restain_share: UnitFraction = 0.35
    """The fraction of crops that get a synthetic H&E stain. Set 0 for other stains."""
    dab_share: UnitFraction = 0.0
    """The fraction of H&E crops that are restained as haematoxylin and DAB, for a model that must
    also work on IHC."""
    keep_colours: bool = False
    """Whether to disable both white balance and colour augmentation."""
    stain_density: Positive | None = None
    """If set, a tissue model scales each slide's optical densities so that its nuclei have this
    one: 1 to 2 in H&E. Leave it unset if classes differ only in the intensity of a stain."""
    camera_share: UnitFraction = 0.0
    """The fraction of fundus crops that are blurred as by a camera of lower resolution, and given
    synthetic fine vessels."""
    encoder_rate: UnitFraction | None = None
    """The encoder's learning rate, as a fraction of `learning_rate`. Default: 1, or 0.3 with under
    3 Mpx of images."""
    scale_range: float = Field(default=1.4, ge=1, le=4)
    """The largest factor by which a crop is randomly enlarged or reduced."""
    seed: int = Field(default=0, ge=0)
    """The random seed."""
    class_names: ClassNames = []
    """The classes in order, which also name the mask values. `ignore` is not a class. Default for
    annotations and colour masks: all that occur, in alphabetical order."""
    glass_class: str | None = None
    """The class that the labels give to empty glass."""
    blank_classes: ClassNames = []
    """Other classes that look like glass, such as fat. They resolve partial labels as it does."""
    unlabelled_class: str | None = None
    """A class, such as air, that the network learns and that results leave at label 0."""
    non_tissue_classes: ClassNames = []
    """Classes, such as lumens, that results label but do not count as tissue."""
    domain: str = "not stated"
    """The tissue and stain that the model is for. Every run prints it."""
    credit: str = "Not stated."
    """The model card's text on data, credit and licence."""
    limits: str = "Not studied."
    """The model card's text on where the model fails."""


class Settings(Section):
    """A whole configuration. `grid` and `dense` override the model's values key by key."""

    model: str = DEFAULT_MODEL
    """A name from `pathseg models`, or a bundle's directory. `cells` defaults to `nuclei`."""
    refine: Stages = ["grid", "dense"]
    """The CRF stages that follow the network. `none` keeps the network's own labels."""
    solver: GridSolver | None = None
    """The inference algorithm of the grid CRF or the hidden MRF. Default: `mean-field` for a
    network, which was trained with it, and smoothed ICM for `hmrf`."""
    classes: Annotated[
        Annotated[int, Field(ge=2, le=MAX_CLASSES)] | None, BeforeValidator(_parse_class_count)
    ] = None
    """The number of classes of `hmrf`. The default, `auto`, adds classes up to 8 while each
    explains 10% of the colour variance or is clearly separate."""
    analysis_mpp: Mpp | None = None
    """The size of a label pixel in µm, for `hmrf`, `cytology`, `refine` and Python functions. A
    network has its own resolution."""
    export: Annotated[list[ExportFormat], BeforeValidator(_parse_word_list)] = []
    """The additional formats to write."""
    mpp: Mpp | None = None
    """The pixel size of inputs that state none, in µm."""
    roi: Annotated[str | None, BeforeValidator(_format_roi)] = None
    """The region of interest: a box `X,Y,W,H` in level-0 pixels, or an annotation file."""
    core_diameter_um: Positive | None = None
    """The diameter of a microarray's cores. Default: estimated from their grid."""
    core_map: str | None = None
    """A CSV file that assigns a microarray's cores to patients."""
    overwrite: bool = False
    """Whether to compute existing results again, and replace them."""
    discard_edits: bool = False
    """Whether `overwrite` may also replace labels and cores that you have corrected."""
    workers: int | None = Field(default=None, ge=1, le=1024)
    """The number of threads. Default: one for each core, as far as memory allows. Labels do not
    depend on it; memory grows with it."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where networks and the dense CRF run. `auto` is the CPU; `cuda` needs an NVIDIA GPU."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers compute the blocks."""
    decode_timeout: Positive = 60.0
    """The seconds after which an input fails if one of its tiles is still being decoded."""
    settle_time: Positive = 10.0
    """With `--watch`: the seconds for which a file must be unchanged before it is analysed."""
    precision: Literal["int8", "float32"] = "int8"
    """The network's arithmetic. `float32` is the network before quantisation, and is slower. A
    bundle without an int8 graph always uses it."""
    block_size: int = Field(default=DEFAULT_BLOCK_SIZE, ge=128, le=4096, multiple_of=32)
    """The side of a block, in label pixels."""
    tissue: TissueSettings = Field(default_factory=TissueSettings)
    grid: GridSettings = Field(default_factory=GridSettings)
    dense: DenseSettings = Field(default_factory=DenseSettings)
    hmrf: HmrfSettings = Field(default_factory=HmrfSettings)
    maps: MapSettings = Field(default_factory=MapSettings)
    stain: Annotated[Literal["he", "ihc"], BeforeValidator(_normalise_stain_name)] = "he"
    """`ihc` makes `cells` score DAB on haematoxylin."""
    cells: CellSettings = Field(default_factory=CellSettings)
    ihc: IhcSettings = Field(default_factory=IhcSettings)
    measurement: MeasurementSettings = Field(default_factory=MeasurementSettings)
    dicom: DicomSettings = Field(default_factory=DicomSettings)
    labels: LabelSettings = Field(default_factory=LabelSettings)
    datasets: dict[str, DatasetSettings] = Field(default_factory=dict)
    """The data sets of a mixture, by name."""
    outliers: Outliers = Field(default_factory=dict)
    """Unlabelled images that the model is not for, by name. Its out-of-distribution detector learns
    to flag them."""
    train: TrainSettings = Field(default_factory=TrainSettings)
