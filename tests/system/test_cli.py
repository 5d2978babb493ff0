import csv
import json
import subprocess
import sys

import pytest
from support.slides import write_tissue_image

import pathseg
from pathseg.cli.main import main


def test_bad_files_get_rows_and_status_1_while_the_rest_finish(tmp_path, capsys):
    good = write_tissue_image(tmp_path / "in" / "[red]good.png")
    good.with_name("broken.svs").write_text("not a slide")
    good.with_name("cut.png").write_bytes(good.read_bytes()[:3000])
    assert main(["segment", str(good.parent), "-o", str(tmp_path / "out"), "--mpp", "1.4"]) == 1
    with (tmp_path / "out" / "summary.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert [row["status"] for row in rows] == ["done", "failed", "failed"]
    assert "cut.png" in rows[2]["error"]
    assert "damaged" in rows[2]["error"]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "[red]good",
        "summary.csv",
        "report.html",
        "report-pages",
    }
    printed = capsys.readouterr().err
    assert "[red]good.png" in printed
    assert "any organ" in printed


@pytest.mark.parametrize(
    ("options", "config", "message"),
    [
        (["--refine", "dnse"], "", "Did you mean 'dense'?"),
        (["--model", "epitelium"], "", "Did you mean 'epithelium'?"),
        (["--mpp", "nan"], "", "mpp cannot be"),
        (["--workers", "0"], "", "workers cannot be"),
        (["--roi", "1,2,3"], "", "X,Y,W,H"),
        ([], "[dense]\nedge_wieght = 1", "Did you mean 'dense.edge_weight'?"),
        ([], "edge_weight = 1", "Did you mean 'dense.edge_weight'?"),
        ([], "[grid]\nsigma_um = 5000", "grid.sigma_um"),
        ([], "refine = [", "my.toml: cannot be read"),
    ],
)
def test_bad_usage_is_named_with_status_2(tmp_path, capsys, options, config, message):
    (tmp_path / "my.toml").write_text(config)
    files = [str(write_tissue_image(tmp_path / "a.png")), "-o", str(tmp_path / "out")]
    assert main(["segment", *files, "--config", str(tmp_path / "my.toml"), *options]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["", "missing.svs"])
def test_no_inputs_is_status_2(tmp_path, capsys, name):
    assert main(["segment", str(tmp_path / name), "-o", str(tmp_path / "out")]) == 2
    assert capsys.readouterr().err.startswith(f"error: {tmp_path / name}: ")
    assert not (tmp_path / "out").exists()


def test_parameter_is_spelled_for_each_interface(tmp_path, capsys):
    image = write_tissue_image(tmp_path / "a.png")
    assert main(["segment", str(image), "-o", str(tmp_path / "out")]) == 1
    assert "--mpp" in capsys.readouterr().err
    assert "--mpp" in (tmp_path / "out" / "summary.csv").read_text()
    with pytest.raises(pathseg.SlideError, match="mpp=") as raised:
        pathseg.segment(image, tmp_path / "out")
    assert raised.value.parameter == "mpp"
    assert "--mpp" not in str(raised.value)


@pytest.mark.parametrize("extra_options", [[], ["--workers", "0"]], ids=["input", "usage"])
def test_traceback_is_opt_in(tmp_path, capsys, extra_options):
    (tmp_path / "a.svs").write_text("not a slide")
    arguments = ["segment", str(tmp_path / "a.svs"), "-o", str(tmp_path / "out"), *extra_options]
    main(arguments)
    assert "Traceback" not in capsys.readouterr().err
    main([*arguments, "--traceback", "--log-format", "json"])
    events = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    (error_event,) = (event for event in events if event["level"] == "error")
    assert "Traceback" in error_event["traceback"]


def test_options_override_a_config_which_overrides_the_model(tmp_path):
    (tmp_path / "my.toml").write_text(
        '\ufeffmpp = 1.4\nrefine = "grid"\n[dense]\nedge_weight = 3', "utf-8"
    )
    image = write_tissue_image(tmp_path / "a.png")
    changed = pathseg.segment(image, tmp_path / "1", config=tmp_path / "my.toml", refine="dense")
    fitted = pathseg.segment(image, tmp_path / "2", mpp=1.4).summary["settings"]["dense"]
    assert changed.summary["settings"]["refine"] == ["dense"]
    assert changed.summary["settings"]["dense"] == fitted | {"edge_weight": 3}


def test_demo_runs_twice_and_ends_in_a_table_without_warnings(tmp_path):
    assert [main(["demo", "-o", str(tmp_path)]) for _ in range(2)] == [0, 0]
    summary = pathseg.open_result(tmp_path / "ihc-sample").summary
    assert summary["warnings"] == []
    with (tmp_path / "measurements-wide.csv").open() as table:
        (row,) = csv.DictReader(table)
    assert 0.4 < float(row["epithelium_fraction"]) < 0.8
    assert float(row["percent_positive"]) > 50


def test_info_and_models(slide, capsys):
    assert main(["info", str(slide)]) == main(["models"]) == 0
    printed = capsys.readouterr().out
    for fact in ("3000 x 2200 px", "0.7 x 0.7 µm/px", "downsample 4", "other, epithelium"):
        assert fact in printed


def test_a_run_imports_no_torch_and_opens_no_connection(slide, tmp_path):
    script = """
import sys
from pathseg.cli.main import main
assert "numpy" not in sys.modules
attempts = []
watched = ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda event, _: event in watched and attempts.append(event))
assert main(sys.argv[1:]) == 0
assert not attempts and "torch" not in sys.modules
"""
    assert (
        subprocess.run([sys.executable, "-c", script, "segment", slide, "-o", tmp_path]).returncode
        == 0
    )
