"""A learned linear chain against a frame-by-frame classifier, on simulated cell cycles."""

from collections.abc import Iterator

import numpy as np
from scipy.signal import lfilter
from sklearn.linear_model import LogisticRegression

from pathseg import fields
from systems import Context, Row, link_example

# Area, intensity and eccentricity of a nucleus in interphase, prophase, metaphase and anaphase.
PHASE_FEATURES = np.array([[0, 0, 0], [0, 2, 0], [-1.5, 3, 2], [-3, 2, 1]])
MEAN_DURATIONS = np.array([16, 6, 8, 5])  # frames
DURATION_SHAPE = 6  # of a gamma distribution, so durations are not geometric as a chain assumes
NOISE_CORRELATION = 0.3  # of consecutive frames, which a chain does not model either
CELL_OFFSET_SIGMA = 0.3
SEQUENCE_COUNT = 100
SEEDS = {"train": 0, "val": 1, "test": 2}


def simulate_sequences(split: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the features and the phases of cells that are each filmed for 30 to 90 frames."""
    rng = np.random.default_rng(SEEDS[split])
    features, labels = [], []
    for _ in range(SEQUENCE_COUNT):
        phases = (rng.integers(4) + np.arange(20)) % 4
        durations = np.ceil(rng.gamma(DURATION_SHAPE, MEAN_DURATIONS[phases] / DURATION_SHAPE))
        truth = phases.repeat(durations.astype(int))[: rng.integers(30, 91)]
        noise = lfilter([1], [1, -NOISE_CORRELATION], rng.normal(size=(len(truth), 3)), axis=0)
        features.append(PHASE_FEATURES[truth] + noise + rng.normal(0, CELL_OFFSET_SIGMA, 3))
        labels.append(truth)
    return features, labels


def measure_rows(context: Context) -> Iterator[Row]:
    training_features, training_labels = simulate_sequences("train")
    crf = fields.fit_chain_crf(training_features, training_labels)
    baseline = LogisticRegression().fit(np.vstack(training_features), np.hstack(training_labels))
    features, labels = simulate_sequences(context.split)
    paths = [
        fields.solve_chain(crf.costs(values), transitions=crf.transitions) for values in features
    ]
    yield Row(
        paper="He 2017",
        command=link_example("sequence_crf"),
        metric="simulated cell cycles: accuracy",
        without_field=baseline.score(np.vstack(features), np.hstack(labels)),
        with_field=np.mean(np.hstack(paths) == np.hstack(labels)),
        published="0.935",
    )
