import pytest

from pathseg.errors import UsageError
from pathseg.settings.keywords import SettingsKeywords
from pathseg.settings.loading import load_settings
from pathseg.settings.schema import Settings


def test_typed_keywords_match_the_schema():
    assert SettingsKeywords.__optional_keys__ == set(Settings.model_fields)


def test_overrides_merge_into_a_section_of_the_file(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("mpp = 2\n[dense]\nedge_weight = 3\niterations = 7")
    settings = load_settings(config, mpp=None, dense={"edge_weight": 5, "iterations": None})
    assert (settings.mpp, settings.dense.edge_weight, settings.dense.iterations) == (2, 5, 7)


@pytest.mark.parametrize(
    ("overrides", "expected_parameter"),
    [({"mpp": 0}, "mpp"), ({"dense": {"iterations": -1}}, "dense.iterations"), ({"mmp": 1}, "mmp")],
)
def test_invalid_setting_is_the_parameter_of_the_error(overrides, expected_parameter):
    with pytest.raises(UsageError) as raised:
        load_settings(**overrides)
    assert raised.value.parameter == expected_parameter


def test_config_overrides_the_file_that_it_extends(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "ncrf"\n[train]\nseed = 3\nsteps = 5')
    (tmp_path / "derived.toml").write_text('extends = "base.toml"\n[train]\nsteps = 7')
    settings = load_settings(tmp_path / "derived.toml").train
    assert (settings.seed, settings.steps) == (3, 7)
    assert settings.patch_size == load_settings("ncrf").train.patch_size


def test_config_that_extends_itself_is_refused(tmp_path):
    (tmp_path / "a.toml").write_text('extends = "a.toml"')
    with pytest.raises(UsageError, match=r"a\.toml"):
        load_settings(tmp_path / "a.toml")
