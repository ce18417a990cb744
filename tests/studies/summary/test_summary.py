import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idealobs.engine.scores import Flag, Scores
from idealobs.studies import summary as api
from idealobs.studies.errors import InputError
from idealobs.studies.models.base import AUDIT, FIXED, Arm
from idealobs.studies.summary import Summary, add_external_scores, compute_summary, find_stopping_pair_count
from idealobs.studies.summary.stopping import generate_checkpoints
from tests.support.coverage_simulation import simulate_stopping_coverage
from tests.support.synthetic_scores import (
    compute_true_detectability,
    make_bound_arm,
    make_score_table,
    make_systems_table,
    simulate_log_ratios,
)

# A summary opens nothing, so a ResourceWarning here comes from collecting an earlier test's garbage.
pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")

ARMS = {
    make_bound_arm("held_out", 50): 0.74,
    make_bound_arm("matched", 50): 0.75,
    make_bound_arm("matched", 50)._replace(repeat=1): 0.75,
    Arm("ideal", 10, FIXED): 0.7,
    Arm("hotelling"): 0.65,
    Arm(AUDIT): 0.75,
}


@pytest.fixture(scope="module")
def complete_table():
    """A study that fills every table."""
    points = [(name, {"acquisition.counts": dose}) for name in ("A", "<b>{0}") for dose in (1, 2.5)]
    rows = [(name, arm, swept) for name, swept in points for arm in ARMS]
    true_aucs = [
        true_auc + swept["acquisition.counts"] / 30 for _, swept in points for true_auc in ARMS.values()
    ]
    values = simulate_log_ratios(true_aucs, 300, shared=0.999)
    values[5::6, 6:] = np.nan
    table = make_score_table(rows, values, errors=0.1)
    table.scores.flags[1, 7] = Flag.STUCK | Flag.IMPRECISE
    return replace(table, arms=table.arms.assign(fwhm_mm=8.0), caveats=["A slice."])


def test_arms_table_has_documented_columns_and_requested_arms_only(complete_table):
    summary = compute_summary(complete_table)
    contract = "system observer database_size protocol pairs auc standard_error auc_low auc_high flagged"
    assert list(summary.arms)[:12] == [*contract.split(), "acquisition.counts", "arm"]
    assert summary.arms.arm.tolist()[:4] == [0, 1, 4, 6]
    assert summary.arms.label.is_unique
    assert summary.notes[-1] == "A slice."
    assert [name for name, table in summary.tables.items() if table.empty] == ["detectability_ranking"]


@pytest.mark.parametrize("pairs", [2, 3, 30, 300])
def test_summary_json_round_trip_preserves_values_and_dtypes(complete_table, pairs):
    summary = compute_summary(complete_table.take_pairs(pairs))
    restored = Summary.from_json(summary.to_json())
    assert (restored.pairs, restored.headline, restored.notes) == (pairs, summary.headline, summary.notes)
    for name, original in compute_summary(complete_table).tables.items():
        pd.testing.assert_frame_equal(restored.tables[name], summary.tables[name], check_exact=True)
        assert restored.tables[name].dtypes.equals(original.dtypes)


@given(st.lists(st.sampled_from([0.0, 1.0, -2.0, 1e300, np.inf, -np.inf]), min_size=1, max_size=7))
def test_summarise_tied_or_extreme_scores_gives_valid_intervals(complete_table, pattern):
    values = np.resize(pattern, complete_table.scores.values.shape)
    values[complete_table.arms.observer == AUDIT] = np.nan
    arms = compute_summary(
        replace(complete_table, scores=Scores.from_exact_values(values)).take_pairs(100)
    ).arms
    assert ((arms.auc_low <= arms.auc) & (arms.auc <= arms.auc_high) & (arms.auc_low < arms.auc_high)).all()


def test_summarise_nan_score_is_reported_and_not_ranked():
    table = make_systems_table([0.8, 0.7, 0.75], 200)
    table.scores.values[0, 5] = np.nan
    summary = compute_summary(table)
    assert "not numbers" in summary.arms.reason[0]
    assert summary.ranking.design.tolist() == ["S2", "S1"]
    assert not summary.best.firm[0]


def test_summarise_without_ideal_observer_ranks_first_observer_without_verdict():
    rows = [(name, Arm("hotelling")) for name in "AB"]
    summary = compute_summary(
        make_score_table(rows, simulate_log_ratios([0.6, 0.8], 300), observers=["hotelling"])
    )
    assert summary.headline.startswith("B is best")
    assert "Hotelling" in summary.headline
    assert summary.verdict == ""


def test_stopping_pairs_longer_table_returns_first_passing_checkpoint():
    table = make_systems_table([0.95, 0.7, 0.85], 1000, precision={"width": 0.08})

    def get_max_width(pairs):
        arms = compute_summary(table.take_pairs(pairs)).arms
        return (arms.auc_high - arms.auc_low).max()

    stop = next(pairs for pairs in generate_checkpoints(100, 1000) if get_max_width(pairs) < 0.08)
    assert [find_stopping_pair_count(table.take_pairs(pairs)) for pairs in (stop - 1, stop, 1000)] == [
        None,
        stop,
        stop,
    ]
    assert find_stopping_pair_count(make_systems_table([0.95], 1000)) is None


@pytest.mark.parametrize(("true_auc", "width"), [(0.7, 0.1), (0.97, 0.03)])
def test_stopping_pairs_interval_at_stop_keeps_coverage(true_auc, width):
    assert simulate_stopping_coverage(true_auc, width, replicates=500)[0] >= 0.91


def test_arm_statistics_full_table_match_summary(complete_table):
    summary = compute_summary(complete_table)
    true_auc = summary.arms.auc[1]
    curve = api.roc_curve(complete_table, 1, max_points=1000)
    assert np.trapezoid(curve.true_positive_fraction, curve.false_positive_fraction) == pytest.approx(
        true_auc
    )
    assert api.fit_arm_binormal(complete_table, 1).auc == pytest.approx(true_auc, abs=0.01)
    assert api.compute_histogram(complete_table, 1)[["absent", "present"]].sum().tolist() == [300, 300]
    assert api.compute_running_aucs(complete_table, 1).auc.iloc[-1] == true_auc
    last = api.compute_running_checks(complete_table, 1).query("pairs == 300")
    assert last.value.tolist() == pytest.approx(summary.checks.query("arm == 1").value.tolist(), abs=1e-4)
    assert api.compute_running_checks(complete_table, 0).empty


def test_compare_several_arms_is_paired_and_bonferroni_adjusted(complete_table):
    true_aucs = compute_summary(complete_table).arms.set_index("arm").auc
    for table, rows in (
        (api.compare_with_arms(complete_table, 1), 11),
        (api.compare(complete_table, [0, 1, 4, 7]), 6),
    ):
        assert len(table) == rows
        assert table.difference.to_numpy() == pytest.approx(
            true_aucs[table.arm].values - true_aucs[table.other_arm]
        )
        assert table.adjusted_p_value.to_numpy() == pytest.approx(np.minimum(rows * table.p_value, 1))
    assert api.compare(complete_table, [0, 1]).standard_error[0] < 0.003
    with pytest.raises(InputError, match="no arm 99"):
        api.compare_with_arms(complete_table, 99)


def test_case_scores_flagged_case_has_truth_and_flag_names(complete_table):
    (flagged,) = api.list_flagged_cases(complete_table).itertuples()
    assert (flagged.arm, flagged.case, flagged.truth, flagged.flag) == (1, 7, 1, "imprecise, stuck")
    assert api.list_flagged_cases(complete_table, 0).empty
    assert api.case_scores(complete_table, 4).score.tolist() == complete_table.scores.values[4].tolist()
    assert len(api.case_scores(complete_table)) == 20 * 600 + 4 * 6


def test_with_own_scores_fewer_cases_compares_on_common_pairs():
    table = make_systems_table([0.7, 0.85], 5000)
    external_scores = table.scores.values[1, :8000] + np.random.default_rng(1).normal(
        0, compute_true_detectability(0.85), 8000
    )
    summary = compute_summary(add_external_scores(table, external_scores, "network", "S1"))
    (comparison,) = summary.rivals.itertuples()
    assert summary.pairs == 4000
    assert (comparison.system, comparison.observer, comparison.ideal_arm) == ("S1", "network", 1)
    assert comparison.efficiency == pytest.approx(
        0.5, abs=comparison.efficiency_high - comparison.efficiency_low
    )
    assert comparison.resolved


@pytest.mark.parametrize(
    ("scores", "name", "system", "message"),
    [
        (np.zeros((8, 2)), "net", 0, "shape"),
        (np.zeros(7), "net", 0, "whole pairs"),
        ([0, 1, np.nan, 1], "net", 0, "case 2"),
        (["a"] * 4, "net", 0, "not numbers"),
        (np.zeros(8), "ideal", 0, "already in use"),
        (np.zeros(8), "Hotelling", 0, "already in use"),
        (np.zeros(8), "net", "Z", "no system"),
        (np.zeros(8), "net", "A", "swept"),
        (np.zeros(8), "net", 4, "no point"),
    ],
)
def test_with_own_scores_invalid_input_raises_with_cause(complete_table, scores, name, system, message):
    with pytest.raises(InputError, match=message):
        add_external_scores(complete_table, scores, name, system)


def test_warnings_pair_cap_before_precision_gives_required_pairs():
    table = make_systems_table([0.9, 0.7], 5000, precision={"width": 0.04})
    capped = replace(table, study=table.study.model_copy(update={"pairs": 300}))
    (warning,) = compute_summary(capped.take_pairs(300)).warnings
    suggested_pairs = int(re.search(r"raise pairs to about ([\d,]+)", warning)[1].replace(",", ""))
    arms = compute_summary(table.take_pairs(suggested_pairs)).arms
    assert (arms.auc_high - arms.auc_low).max() == pytest.approx(0.04, rel=0.06)
    assert not compute_summary(capped.take_pairs(250)).warnings
    assert not compute_summary(capped).warnings


def test_import_summary_and_specs_loads_no_slow_library():
    modules = ", ".join(
        f"idealobs.studies.{name}"
        for name in ("summary", "models.anatomy.spec.study", "models.lumpy.spec", "models.anatomy.summary")
    )
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"scipy.stats", "scipy.optimize", "numba", "h5py"} & set(loaded.split())
