"""Charts plot the values of their tables, in both backends."""

import io
from dataclasses import replace
from xml.etree import ElementTree

import holoviews as hv
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from idealobs.dashboard import charts
from idealobs.dashboard.charts.axes import MARKS
from idealobs.dashboard.charts.figures.arms import ArmTable
from idealobs.dashboard.charts.figures.case import build_chain_figures, build_image_figures
from idealobs.dashboard.charts.figures.evidence import build_evidence_figures
from idealobs.dashboard.charts.figures.overview import build_overview_figures
from idealobs.engine.scores import RunningEstimate
from idealobs.studies import summary
from idealobs.studies.errors import InputError
from idealobs.studies.models.base import Inspection, LabeledImage
from tests.support.synthetic_studies import (
    CARDIAC,
    LUMPY,
    ONE_KEY,
    TWO_KEYS,
    create_idle_workspace,
    create_synthetic_study,
)

MATH_MARKUP = r"$$\x$$ \(y\) {z}"


def render_marks(chart):
    """Return the Bokeh figure of `chart` and the table of its marks."""
    figure = hv.render(chart, backend="bokeh")
    return figure, pd.DataFrame(figure.select_one({"name": MARKS}).data_source.data)


def get_figures_by_name(handle):
    return {figure.name: figure for figure in charts.standard_figures(handle.scores(), handle.summary)}


def extract_svg_texts(figure):
    return [text for text in ElementTree.fromstring(figure.export("svg")).itertext() if text.strip()]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with create_idle_workspace(tmp_path_factory.mktemp("charts")) as workspace:
        yield workspace


@pytest.fixture(scope="module")
def cardiac_handle(workspace):
    return create_synthetic_study(workspace, CARDIAC)


def test_auc_by_design_lumpy_results_draws_each_auc_and_interval(workspace):
    results = create_synthetic_study(workspace, LUMPY).results
    chart = charts.auc_by_design(results, best=[4])
    figure, marks = render_marks(chart)
    arms = marks[marks.arm >= 0].set_index("arm").loc[results.arm]
    assert arms.y.tolist() == results.auc.tolist()
    assert [figure.xaxis[0].major_label_overrides[round(x)] for x in arms.x] == results.system.tolist()
    assert all(f"AUC {auc:.4f}" in hover for auc, hover in zip(results.auc, arms.hover, strict=True))
    interval_ends = chart.get(0).dimension_values("y")
    assert np.isin(results[["auc_low", "auc_high"]], interval_ends).all()
    assert marks[marks.marker == "star"][["x", "y"]].values.tolist() == [[arms.x[4], arms.y[4]]]


def test_auc_by_database_size_both_bounds_draws_band_on_log_axis(cardiac_handle):
    results = cardiac_handle.results.query("system == 'LEHS'")
    chart = charts.auc_by_database_size(results)
    bounds = results.query("protocol != 'pooled'")
    outline = set(map(tuple, chart.get(0).array(["x", "y"])))
    assert outline == set(zip(bounds.database_size, bounds.auc, strict=True))
    assert type(render_marks(chart)[0].x_scale).__name__ == "LogScale"


def test_overview_figures_system_filter_keeps_system_colors(cardiac_handle):
    arms = ArmTable(cardiac_handle.study, cardiac_handle.summary)
    colors = {}
    for visible_arms in (arms.filter_arms({}), arms.filter_arms({"system": ["LEHS"]})):
        for figure in build_overview_figures(arms, visible_arms, arms.select_default_arm(visible_arms)):
            if isinstance(points := figure.chart().values()[-1], hv.Points):
                for arm, color in points.dframe().query("arm >= 0")[["arm", "color"]].to_numpy():
                    colors.setdefault(arms[arm]["system"], set()).add(color)
    assert [len(each) for each in colors.values()] == [1, 1]
    assert colors["LEHR"] != colors["LEHS"]
    assert colors["LEHS"] < set(
        get_figures_by_name(cardiac_handle)["score-histograms"].chart().get(0)["color"]
    )


def test_design_figure_one_swept_key_draws_curve_with_unit(workspace):
    figure = get_figures_by_name(create_synthetic_study(workspace, ONE_KEY))["auc-by-design"]
    plot, marks = render_marks(figure.chart())
    assert plot.xaxis[0].axis_label == "FWHM (mm)"
    assert set(marks.x) == {7, 10, 14}
    assert set(figure.table.database_size) == {1000}


def test_sweep_figure_two_swept_keys_marks_firm_best(workspace):
    handle = create_synthetic_study(
        workspace, TWO_KEYS | {"pairs": 3000}
    )  # Enough for the bounds to separate.
    chart = get_figures_by_name(handle)["auc-by-sweep"].chart()
    plot, cells = render_marks(chart)
    arms = handle.results.set_index("arm").loc[cells.arm]
    x_labels, y_labels = (axis[0].major_label_overrides for axis in (plot.xaxis, plot.yaxis))
    assert [x_labels[round(x)] for x in cells.left] == [f"{x:g}" for x in arms["systems.collimator.fwhm_mm"]]
    assert [y_labels[round(y)] for y in cells.top] == [f"{y:,}" for y in arms["acquisition.counts"]]
    starred = ["★" in text for text in chart.get(1)["text"]]
    assert set(cells.arm[starred]) == set(handle.summary.best.query("firm").arm) != set()
    with pytest.raises(InputError, match="one arm for each cell"):
        charts.auc_by_sweep(handle.results)


def test_paired_differences_default_arm_lists_single_attribute_changes(cardiac_handle):
    table = get_figures_by_name(cardiac_handle)["paired-differences"].table
    auc = cardiac_handle.results.set_index("arm").auc
    assert len(table) == 5
    assert {"LEHR", "held out", "10 anatomies", "100 anatomies"} < set(table.other_label)
    assert table.difference.tolist() == pytest.approx(auc[table.arm].to_numpy() - auc[table.other_arm])


def test_evidence_charts_unmodified_summary_tables_plot_their_values(cardiac_handle):
    scores, arm = cardiac_handle.scores(), cardiac_handle.summary.best.arm[0]
    _, curve = render_marks(charts.roc_curves(summary.roc_curve(scores, arm, 1000)))
    assert np.trapezoid(curve.y, curve.x) == pytest.approx(cardiac_handle.summary.best.auc[0])
    _, bins = render_marks(charts.score_histograms(summary.compute_histogram(scores, arm)))
    assert bins.y.sum() == 2 * scores.pairs
    _, steps = render_marks(charts.auc_by_pairs(summary.compute_running_aucs(scores, arm)))
    assert (steps.x.iloc[-1], steps.y.iloc[-1]) == (
        scores.pairs,
        pytest.approx(cardiac_handle.summary.best.auc[0]),
    )
    assert len(render_marks(charts.paired_differences(summary.compare_with_arms(scores, arm)))[1]) == 17


def test_standard_figures_anatomy_study_have_axis_labels_tooltips_and_files(cardiac_handle):
    figures = get_figures_by_name(cardiac_handle)
    assert list(figures) == [
        *("auc-by-design", "auc-by-database-size", "auc-by-design-and-size", "size-needed"),
        *("roc-curves", "score-histograms", "paired-differences"),
        *("auc-by-pairs", "consistency-checks", "mean-check", "variance-check"),
    ]
    for figure in figures.values():
        plot, marks = render_marks(figure.chart())
        labels = [plot.xaxis[0].axis_label, plot.yaxis[0].axis_label]
        assert marks.hover.str.len().max() > 10
        assert {figure.title, *labels} <= set(extract_svg_texts(figure))
        assert pd.read_csv(io.BytesIO(figure.export("csv"))).shape == figure.table.shape


def test_figure_export_png_contains_system_colors(cardiac_handle):
    figure = get_figures_by_name(cardiac_handle)["auc-by-design"]
    pixels = (255 * imread(io.BytesIO(figure.export("png")))[..., :3]).round().astype(np.uint8)
    for color in set(figure.chart().get(1)["color"]):
        assert (pixels == list(bytes.fromhex(color[1:]))).all(axis=-1).sum() > 50


def test_figure_export_math_or_formula_in_name_is_escaped(workspace):
    settings = LUMPY | {"systems": [{"name": "=1+1"}, {"name": MATH_MARKUP}]}
    figures = get_figures_by_name(create_synthetic_study(workspace, settings))
    for name in ("auc-by-design", "roc-curves"):
        assert MATH_MARKUP in extract_svg_texts(figures[name])
    assert f"Scores of {MATH_MARKUP}" in extract_svg_texts(figures["score-histograms"])
    tick = render_marks(figures["auc-by-design"].chart())[0].xaxis[0].major_label_overrides[1]
    assert tick.replace("\u2060", "") == MATH_MARKUP
    assert not any(mark in tick for mark in ("$$", r"\("))
    assert b"\n'=1+1," in figures["auc-by-design"].export("csv")


@pytest.mark.parametrize("settings", [LUMPY | {"observers": ["hotelling"]}, TWO_KEYS])
def test_standard_figures_two_pairs_have_marks(workspace, settings):
    for figure in get_figures_by_name(create_synthetic_study(workspace, settings, pairs=2)).values():
        assert len(render_marks(figure.chart())[1])


def test_legend_after_stream_update_lists_current_entries(cardiac_handle):
    results = cardiac_handle.results
    frames = hv.streams.Pipe(data=results)
    dynamic_map = hv.DynamicMap(lambda data: charts.auc_by_database_size(data), streams=[frames])
    plot = hv.renderer("bokeh").get_plot(dynamic_map)
    frames.send(results.query("system == 'LEHS'"))
    (item,) = plot.state.legend.items
    assert item.renderers[0].data_source.data["label"] == ["pooled", "held out", "matched", "LEHS"]


def test_image_figure_first_row_is_at_top():
    values = np.zeros((4, 6))
    values[0, 0] = 1
    (figure,) = build_image_figures(
        [LabeledImage("Object", values, "counts", "x (mm)", "y (mm)", (2.0, 3.0))]
    )
    assert figure.chart()[1, 1.5] == 1
    plot = hv.render(figure.chart(), backend="bokeh")
    assert (plot.x_range.start, plot.x_range.end, plot.y_range.end, plot.y_range.start) == (0, 12, 0, 12)
    grey = imread(io.BytesIO(figure.export("png")))[..., 0]
    rows, columns = (np.flatnonzero((grey == 0).mean(axis=axis) > 0.3) for axis in (1, 0))
    assert grey[rows[10], columns[10]] == 1
    assert grey[rows[-10], columns[10]] == 0


def test_chain_figures_inspection_plots_values_against_iterations():
    values = np.random.default_rng(0).normal(size=100)
    running = [RunningEstimate(250 * step, 1 / step) for step in range(1, 5)]
    inspection = Inspection((), {"one": values, "two": -values}, "ln L", 10, running, values[:30])
    trace, estimate, blocks = (
        render_marks(each.chart())[1] for each in build_chain_figures(inspection, {"system": "B"}, ["A", "B"])
    )
    assert (trace.x.max(), trace.y.tolist()) == (1000, [*values, *-values])
    assert list(zip(estimate.x, estimate.y, strict=True)) == running
    assert blocks.y.sum() == 30


def test_chain_figures_three_running_estimates_have_no_figure():
    inspection = Inspection(running=[RunningEstimate(step, 0.1) for step in (1, 2, 3)])
    assert not list(build_chain_figures(inspection, {"system": "A"}, ["A"]))


def test_overview_figures_population_arm_is_default_and_horizontal_band(cardiac_handle):
    table = cardiac_handle.summary.arms
    population = table.query("principal").assign(
        protocol="population", database_size=pd.NA, pairs=50, principal=False, auc=[0.7, 0.8]
    )
    population = population.assign(
        arm=population.arm + 100, auc_low=population.auc - 0.05, auc_high=population.auc + 0.05
    )
    table = pd.concat([table, population.astype(table.dtypes)], ignore_index=True)
    arms = ArmTable(cardiac_handle.study, replace(cardiac_handle.summary, arms=table))
    visible_arms = arms.filter_arms({})
    arm = arms.select_default_arm(visible_arms)
    assert arm == population.arm.iloc[1]
    figures = {figure.name: figure for figure in build_overview_figures(arms, visible_arms, arm)}
    chart = figures["auc-by-database-size"].chart()
    assert render_marks(chart)[1].query(f"arm == {arm}")[["x", "y"]].values.tolist() == [
        [10, 0.8],
        [1000, 0.8],
    ]
    band = chart.get(0).split()[-1].array(["x", "y"])
    assert set(map(tuple, band.round(9))) == {(x, y) for x in (10, 1000) for y in (0.75, 0.85)}
    assert arm in set(render_marks(figures["auc-by-design"].chart())[1].arm)


def test_paired_differences_twenty_designs_lists_all_with_leader_first(workspace):
    systems = [{"name": f"S{index}"} for index in range(20)]
    handle = create_synthetic_study(workspace, LUMPY | {"systems": systems, "observers": ["ideal"]})
    arms = ArmTable(handle.study, handle.summary)
    roc, _, differences = build_evidence_figures(arms, handle.scores(), arms.filter_arms({}), 0)
    assert sorted(differences.table.other_arm) == list(range(1, 20))
    assert differences.table.other_label[0] == f"{handle.summary.best.design[0]} (leader)"
    assert "8 of 20 systems" in roc.caption


def test_legend_system_named_like_series_keeps_both_entries(cardiac_handle):
    results = cardiac_handle.results.replace({"system": {"LEHR": "matched"}})
    (item,) = render_marks(charts.auc_by_database_size(results))[0].legend.items
    assert len(set(item.renderers[0].data_source.data["label"])) == 5
