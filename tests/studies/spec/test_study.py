import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idealobs.studies import InputError, Study
from idealobs.studies.spec.files import list_presets
from idealobs.studies.spec.sweep import Range
from tests.support.study_factories import make_lumpy_study


@pytest.fixture(scope="module")
def text(data):
    return (data / "studies" / "three_collimators.toml").read_text()


@pytest.mark.parametrize("name", list_presets())
def test_preset_toml_round_trip_is_equal(name):
    study = Study.load(name)
    assert Study.from_toml(study.to_toml()) == study


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mean_lumps", "mean_lump", "background.mean_lump: unknown key; did you mean 'mean_lumps'?"),
        ("width = 2.5", "width = -2.5", "systems[1].width: must be greater than"),
        ("[signal]", "[Signal]", "Signal: unknown key; did you mean 'signal'?"),
        ('"lumpy"', '"lumpi"', "background.kind: unknown kind 'lumpi'; did you mean 'lumpy'?"),
        ('name = "B"', 'name = "A"', "systems[1].name: an earlier system is also named 'A'"),
        ('name = "B"', "", "systems[1].name: this key is required."),
        ("seed = 1", 'observers = ["hoteling"]', "observers[0]: must be 'ideal'"),
        ("seed = 1", 'observers = "ideal"', "observers: must be a list"),
        ("seed = 1", "seed = true", "seed: must be"),
        ("amplitude = 0.1", "amplitude = nan", "signal.amplitude: must be a finite number"),
        (
            "pairs = 500",
            "pairs = 2000000",
            "exceeds the limit of 1,000,000; reduce it, or raise IDEALOBS_MAX_PAIRS",
        ),
        ("pairs = 500", "pairs = 500,", "this is not valid TOML"),
        ("pairs = 500", "pairs =\xa0500", r"(at line 3, column 8) in 'pairs =\xa0500'"),
    ],
)
def test_from_toml_invalid_setting_names_file_and_key(text, old, new, message):
    with pytest.raises(InputError, match=rf"^mine\.toml: .*{re.escape(message)}"):
        Study.from_toml(text.replace(old, new), file="mine.toml")


def test_limit_environment_variable_raises_maximum(monkeypatch):
    monkeypatch.setenv("IDEALOBS_MAX_PAIRS", "2e6")
    assert make_lumpy_study(pairs=2_000_000).pairs == 2_000_000


def test_load_bom_and_crlf_gives_same_study(text, tmp_path):
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert Study.load(tmp_path / "mine.toml") == Study.from_toml(text)


def test_fingerprint_changes_only_with_score_settings():
    study = make_lumpy_study()
    same = study.replace({"name": "Other", "notes": "x", "pairs": 7, "precision.width": 0.1})
    assert same.fingerprint == study.fingerprint
    assert study.replace({"seed": 2}).fingerprint != study.fingerprint
    assert study.replace({"systems.height": 41}).fingerprint != study.fingerprint


def test_points_swept_point_equals_standalone_study():
    study = make_lumpy_study(
        sweep={"signal.amplitude": [0.1, 0.2], "systems.width": {"start": 1, "stop": 2, "count": 3}}
    )
    assert len(study.points) == 12
    single_system = make_lumpy_study(systems=[{"name": "A", "width": 1.5, "height": 40}]).replace(
        {"signal.amplitude": 0.2}
    )
    assert study.points[4].swept == {"signal.amplitude": 0.2, "systems.width": 1.5}
    assert study.points[4].study.fingerprint == single_system.fingerprint


def test_sweep_unquoted_key_equals_quoted_key(text):
    quoted = Study.from_toml(text + '[sweep]\n"signal.width" = [2, 3]')
    assert Study.from_toml(text + "[sweep]\nsignal.width = [2, 3]") == quoted


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"signal.widht": [1, 2]}, "did you mean 'width'"),
        ({"signal.width": [1, -2]}, "at signal.width = -2"),
        ({"signal.width": [1, 1]}, "each only once"),
        ({"pairs": [10, 20]}, "cannot sweep 'pairs'"),
        ({"signal.width": {"start": 1, "stop": 2, "step": 1e-12}}, "IDEALOBS_MAX_POINTS"),
        ({"signal.width": {"start": 1, "stop": 2, "count": 10**30}}, "IDEALOBS_MAX_POINTS"),
    ],
)
def test_sweep_invalid_values_raise_with_cause(sweep, message):
    with pytest.raises(InputError, match=message):
        make_lumpy_study(sweep=sweep)


@given(st.integers(-50, 50), st.integers(1, 30), st.integers(1, 40))
def test_range_decimal_step_gives_exact_decimal_values(start, step, steps):
    tenths = range(start, start + step * steps + 1, step)
    values = Range(start=tenths[0] / 10, stop=tenths[-1] / 10, step=step / 10).list_values()
    assert values == tuple(tenth / 10 for tenth in tenths)


def test_range_log_scale_has_equal_ratios():
    assert Range(start=5000, stop=40000, count=4, scale="log").list_values() == (5000, 10000, 20000, 40000)
