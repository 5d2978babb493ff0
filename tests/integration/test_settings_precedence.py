"""Options override environment variables, which override a configuration file."""

from support.slides import write_tissue_image

import pathseg
from pathseg.cli.main import main


def test_options_override_variables_which_override_config(tmp_path, monkeypatch):
    config_path = tmp_path / "my.toml"
    config_path.write_text("mpp = 9\nblock_size = 128\n[dense]\niterations = 1")
    variables = {
        "CONFIG": config_path,
        "OUT": tmp_path / "out",
        "MPP": 1.4,
        "REFINE": "grid",
        "DENSE__EDGE_WEIGHT": 3,
        "SERVICE_PORT": 80,  # Kubernetes sets this for a service named pathseg
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"PATHSEG_{name}", str(value))
    image_path = write_tissue_image(tmp_path / "a.png")
    assert main(["segment", str(image_path), "--refine", "dense"]) == 0
    summary = pathseg.open_result(tmp_path / "out" / "a").summary
    settings = summary["settings"]
    assert settings["refine"] == ["dense"]
    assert summary["input"]["mpp"][0] == 1.4
    assert settings["dense"]["edge_weight"] == 3
    assert settings["block_size"] == 128
    assert settings["dense"]["iterations"] == 1


def test_misspelt_variable_is_rejected_with_suggestion(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATHSEG_WORKER", "1")
    image_path = write_tissue_image(tmp_path / "a.png")
    assert main(["segment", str(image_path), "-o", str(tmp_path / "out")]) == 2
    assert "PATHSEG_WORKERS" in capsys.readouterr().err
