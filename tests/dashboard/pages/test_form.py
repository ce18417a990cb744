from pathlib import Path
from unittest.mock import ANY

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idealobs.dashboard.pages import fields
from idealobs.dashboard.pages.form import Form
from idealobs.dashboard.pages.template import TEMPLATES
from idealobs.studies.errors import StudyError
from idealobs.studies.models.registry import get_study_class, list_model_kinds
from idealobs.studies.spec.files import list_presets
from idealobs.studies.spec.study import Study

STUDY_FILES = [
    *list_presets().values(),
    *sorted((Path(__file__).parents[2] / "data" / "studies").glob("*.toml")),
]


def load_form(data, name, **changes):
    return Form(Study.load(data / "studies" / f"{name}.toml").replace(changes).to_dict())


def get_form_field(form, *key):
    return [field for path, field in form.root.walk_tree() if path == key][-1]


def collect_errors(form):
    with pytest.raises(StudyError) as raised:
        form.build_study()
    form.assign_errors(raised.value.issues)
    return {key: field.error for key, field in form.root.walk_tree() if field.error}


@pytest.mark.parametrize("path", STUDY_FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_form_study_file_round_trips_unchanged(path):
    study = Study.load(path)
    assert Study.from_dict(Form(study.to_dict()).get_settings()).to_dict() == study.to_dict()


@pytest.mark.parametrize(
    "changes",
    [
        {"sweep": {"signal.width": {"start": 1, "stop": 4, "count": 3, "scale": "log"}, "noise.sd": [2.5]}},
        {"noise.correlation": [[0.1, 1.0, 0.1]]},
        {"name": "007", "notes": "two\nlines", "seed": 2**63 - 1, "precision": {"width": 0.05}},
    ],
)
def test_form_uncommon_value_types_round_trip_unchanged(data, changes):
    study = Study.load(data / "studies" / "gaussian_noise.toml").replace(changes)
    assert Study.from_dict(Form(study.to_dict()).get_settings()).to_dict() == study.to_dict()


@pytest.mark.parametrize("kind", list_model_kinds())
def test_form_all_variants_enabled_renders_help_of_every_key(kind):
    form = Form({"background": {"kind": kind}, "systems": [{}], "sweep": {"signal.width": [1]}})
    html = ""
    for choice in (0, -1):
        # Lazy, so that the traversal includes the fields just expanded.
        for _, field in form.root.walk_tree():
            if isinstance(field, fields.Table):
                field.set_input(True)
            elif isinstance(field, fields.UnionField):
                field.set_input(list(field.variants)[choice])
        html += TEMPLATES.get_template("form.html").module.render_field(form.root, "").unescape()
    schema = get_study_class(kind).model_json_schema()
    tables = [schema, *(table for name, table in schema["$defs"].items() if name != "Outline")]
    keys = [key for table in tables for key in table.get("properties", {}).values() if "const" not in key]
    helps = {key["description"].replace("`", "") for key in keys if "description" in key}
    assert len(helps) > 25
    assert {help for help in helps if help not in html and not help.startswith("Filled in")} == set()


def test_form_invalid_values_assigns_errors_to_their_fields(data):
    form = load_form(data, "three_collimators")
    get_form_field(form, "systems", 1, "width").set_input("-2")
    get_form_field(form, "pairs").set_input("many")
    errors = collect_errors(form)
    assert errors.keys() == {("systems", 1, "width"), ("pairs",)}
    assert "'many'" in errors["pairs",]


def test_form_caption_uses_schema_unit_and_limits(data):
    caption = get_form_field(load_form(data, "cardiac"), "acquisition", "bin_width_mm").caption
    assert (caption.label, caption.unit, caption.limits) == ("Bin width", "mm", "≥ 1, ≤ 50")


def test_form_uncommon_key_is_collapsed_only_at_default(data):
    key = ("acquisition", "clearance_mm")
    assert get_form_field(load_form(data, "cardiac"), *key).collapsed
    assert not get_form_field(load_form(data, "cardiac", **{".".join(key): 35}), *key).collapsed


def test_form_added_system_and_sweep_rows_produce_points(data):
    form = load_form(data, "three_collimators")
    get_form_field(form, "systems").remove_row(get_form_field(form, "systems", 0).id)
    get_form_field(form, "systems").add_row()
    get_form_field(form, "sweep").add_row("signal.width")
    assert collect_errors(form).keys() == {("sweep", "signal.width")}
    get_form_field(form, "sweep", "signal.width").set_input("2, 3.5")
    points = form.build_study().points
    assert [(point.system, point.study.signal.width) for point in points] == [
        (name, width) for name in ("B", "C", "System 3") for width in (2, 3.5)
    ]
    assert {"signal.width", "systems.height"} <= set(form.list_sweepable_keys())


def test_form_duplicate_sweep_key_is_rejected(data):
    form = load_form(data, "three_collimators")
    for values in ([1, 2], [3, 4]):
        get_form_field(form, "sweep").add_row("signal.width", values)
    assert collect_errors(form).keys() == {("sweep",)}


numbers = st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)


@given(numbers | st.lists(numbers, min_size=1) | st.lists(st.lists(numbers, min_size=1), min_size=1))
def test_format_input_any_number_or_list_round_trips(value):
    assert fields.parse_scalar_or_list(fields.format_input(value)) == value


@pytest.mark.parametrize("text", ["12,500", "7,5 10", "1,000,000", "10, 1,000.5", "10 000", "12\u202f500"])
def test_form_ambiguous_list_separator_is_reported_at_its_key(text):
    form = Form(Study.load("three_collimators").to_dict())
    dict(form.root.walk_tree())["background", "field_of_view"].set_input(text)
    with pytest.raises(StudyError, match=r"background\.field_of_view: .*ambiguous"):
        form.build_study()


@pytest.mark.parametrize(
    ("text", "expected"),
    [("12, 500", [12, 500]), ("1,2,3", [1, 2, 3]), ("0.5,1.5", [0.5, 1.5]), ("[12,500]", [12, 500])],
)
def test_parse_list_unambiguous_commas_separate_values(text, expected):
    assert fields.parse_list(text) == expected


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"noise": {"kind": "gausian", "sd": 3}}, ("noise",)),
        ({"signal": {"widht": 2}}, ("signal", "widht")),
        ({"signal": 3}, ("signal",)),
        ({"ideal": {"method": "magic"}}, ("ideal", "method")),
        ({"observers": ["ideal", "human"]}, ("observers",)),
        ({"systems": ["A"]}, ("systems", 0)),
        ({"sweep": {"signal": {"width": [2, 2]}}}, ("sweep", "signal.width")),
    ],
)
def test_form_invalid_study_file_keeps_value_and_marks_its_field(changes, key):
    assert collect_errors(Form(Study.load("three_collimators").to_dict() | changes)).keys() == {key}


def test_form_invalid_file_with_shorthands_is_valid_after_one_correction():
    settings = {"background": {"kind": "anatomy"}, "systems": [{"name": "A", "collimator": "siemens-lehr"}]}
    form = Form(settings | {"pairs": 1})
    assert collect_errors(form).keys() == {("pairs",)}
    get_form_field(form, "pairs").set_input("")
    assert form.build_study() == Study.from_dict(settings)


def test_form_conditionally_required_field_is_expanded_and_named_by_label():
    projections = {"path": "a.npz", "units": "counts_per_second"}
    form = Form({"background": {"kind": "anatomy"}, "systems": [{"name": "A", "projections": projections}]})
    key = ("systems", 0, "projections")
    assert collect_errors(form) == {(*key, "scan_seconds"): ANY}
    assert "“Units”" in get_form_field(form, *key, "scan_seconds").error
    assert not get_form_field(form, *key, "scan_seconds").collapsed


def test_form_observer_population_omitted_keys_follow_the_patients():
    patients = {"female_fraction": 0.9, "women": {"height_cm": {"min": 160, "max": 170}}}
    assumed = {"women": {"breast_cm": {"min": 2, "max": 3}}}
    settings = {
        "background": {"kind": "anatomy", "protocols": ["population"], "population": patients},
        "systems": [{"name": "A", "collimator": "ge-lehr", "observer_population": assumed}],
    }
    assert Form(settings).build_study() == Study.from_dict(settings)
