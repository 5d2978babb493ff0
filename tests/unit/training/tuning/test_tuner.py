from dataclasses import dataclass

import pytest

from pathseg.inference.bundle import Bundle, load_bundle
from pathseg.training.tuning.tuner import check_int8


@dataclass
class FixedScoreTuner:
    score: float | None
    metric_name = "Dice"

    def score_network(self, bundle):
        return self.score


@pytest.mark.parametrize(
    ("float_score", "int8_score", "keeps_int8", "expected_summary"),
    [
        (0.9, 0.896, True, "validation Dice 0.8960, against 0.9000 in float32"),
        (0.9, 0.894, False, "left out: validation Dice 0.8940, against 0.9000 in float32"),
        (None, None, True, "not checked"),
    ],
)
def test_int8_graph_is_deleted_only_if_it_scores_clearly_worse(
    tmp_path, float_score, int8_score, keeps_int8, expected_summary
):
    (tmp_path / "int8.onnx").touch()
    tuners = {"float32": FixedScoreTuner(float_score), "int8": FixedScoreTuner(int8_score)}
    staged_bundle = Bundle(tmp_path, load_bundle("epithelium").metadata)
    bundle, tuner, summary = check_int8(staged_bundle, tuners)
    assert bundle.metadata.has_int8 == (tmp_path / "int8.onnx").exists() == keeps_int8
    assert tuner is tuners["int8" if keeps_int8 else "float32"]
    assert summary.startswith(expected_summary)
