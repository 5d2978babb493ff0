from .builders import chain_field, graph_field, grid_field
from .chain_learning import ChainCrf, fit_chain_crf
from .continuous.gaussian_mrf import gaussian_mrf, inpaint
from .continuous.radial_boundary import radial_boundary
from .dense.dense_crf import dense_crf
from .dense.window_crf import window_crf
from .field import Field, conditional_costs, energy
from .inference import marginals, sample, solve, solve_grid
from .mixtures.fuzzy_c_means import fuzzy_c_means
from .mixtures.gaussian_mixture import Mixture
from .mixtures.hidden_fields import hidden_fields
from .mixtures.hmrf_em import fit_hmrf
from .pair_probabilities import fit_pair_probabilities, pair_probability_field
from .solvers.chains import chain_marginals, sequence_crf, solve_chain
from .superpixel_fields import region_field, superpixels

__all__ = [
    "ChainCrf",
    "Field",
    "Mixture",
    "chain_field",
    "chain_marginals",
    "conditional_costs",
    "dense_crf",
    "energy",
    "fit_chain_crf",
    "fit_hmrf",
    "fit_pair_probabilities",
    "fuzzy_c_means",
    "gaussian_mrf",
    "graph_field",
    "grid_field",
    "hidden_fields",
    "inpaint",
    "marginals",
    "pair_probability_field",
    "radial_boundary",
    "region_field",
    "sample",
    "sequence_crf",
    "solve",
    "solve_chain",
    "solve_grid",
    "superpixels",
    "window_crf",
]
