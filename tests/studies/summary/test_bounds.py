"""A summary concludes only what follows from its bounds on the ideal AUC."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from idealobs.studies import Study
from idealobs.studies.models.base import Arm
from idealobs.studies.summary import compute_summary
from tests.support.study_factories import make_imported_study
from tests.support.synthetic_scores import (
    make_bound_arm,
    make_score_table,
    make_systems_table,
    simulate_log_ratios,
)

FWHM, COUNTS = "systems.collimator.fwhm_mm", "acquisition.counts"
ARMS = make_bound_arm("held_out", 54), make_bound_arm("matched", 54), Arm("hotelling")


def build_table(designs, arms=ARMS, pairs=3000, shared=0.99):
    """`designs` holds each point's system, swept values and true AUCs, which follow `arms`."""
    rows = [(name, arm, swept) for name, swept, aucs in designs for arm in arms[: len(aucs)]]
    return make_score_table(
        rows, simulate_log_ratios([auc for *_, aucs in designs for auc in aucs], pairs, shared=shared)
    )


def summarise_systems(**aucs):
    return compute_summary(build_table([(name, {}, values) for name, values in aucs.items()]))


@pytest.mark.parametrize(
    ("aucs", "is_firm", "expected"),
    [
        ({"A": (0.8, 0.9), "B": (0.65, 0.75)}, True, "A is best (AUC between 0."),
        ({"A": (0.735, 0.917), "B": (0.72, 0.796)}, False, "A leads under both bounds"),
        ({"A": (0.8, 0.9), "B": (0.7, 0.8)}, False, "its bounds overlap"),
        ({"A": (0.8, 0.9), "B": (0.6, 0.79), "C": (0.7, 0.75), "D": (0.5, 0.82)}, False, "overlap"),
        ({"A": (0.7, 0.72), "B": (0.65, 0.8)}, False, "A leads under the lower bound and B under the upper"),
        ({"A": (0.7005, 0.8), "B": (0.7, 0.75)}, False, "statistically tied"),
        ({"A": (0.6, 0.9, 0.8), "B": (0.65, 0.75, 0.6)}, True, "Hotelling and 0."),
    ],
)
def test_ranking_is_firm_only_if_lower_bound_exceeds_every_upper_bound(aucs, is_firm, expected):
    summary = summarise_systems(**aucs)
    assert summary.best.firm[0] == is_firm == ("a firm result" in summary.headline)
    assert summary.arms.best.any() == is_firm
    assert expected in summary.headline


def test_headline_tie_of_exact_aucs_is_not_firm():
    headline = compute_summary(make_systems_table([0.7, 0.85, 0.849], 500, shared=0.9)).headline
    assert "statistically tied" in headline
    assert "firm" not in headline


@settings(max_examples=40)
@given(st.lists(st.sampled_from([(0.7, 0.7), (0.7, 0.8), (0.8, 0.8), (0.6, 0.9)]), min_size=4, max_size=4))
def test_headline_any_bounds_states_ties_and_is_never_both_tied_and_firm(aucs):
    points = product("AB", (1, 2))
    designs = [(name, {COUNTS: dose}, pair) for (name, dose), pair in zip(points, aucs, strict=True)]
    summary = compute_summary(build_table(designs, pairs=300, shared=0.9))
    has_tie = (summary.ranking.tied & (summary.ranking["rank"] > 1)).any()
    assert (" tie" in summary.headline) == has_tie
    assert not (has_tie and "firm" in summary.headline)


@pytest.mark.parametrize("gap", [0.0, 0.1])
def test_optimum_dose_and_efficiency_loose_bounds_are_omitted_with_the_reason(gap):
    designs = []
    for fwhm, dose in product((6, 8), (100, 400)):
        upper = ndtr(np.sqrt(dose / 100 * fwhm / 16))
        designs.append(("Family", {FWHM: fwhm, COUNTS: dose}, (upper - gap, upper, 0.6)))
    summary = compute_summary(build_table(designs, shared=0.999))
    is_tight = gap == 0
    assert summary.arms.best.any() == is_tight
    assert any("edge" in warning for warning in summary.warnings) == is_tight
    assert summary.doses.dose.notna().tolist() == [is_tight] * 2
    assert summary.rivals.efficiency.notna().tolist() == [is_tight] * 4
    omissions = [finding for finding in summary.findings if "are over 0.01 apart" in finding]
    assert ["equal dose" in note and "efficiency" in note for note in omissions] == [True] * (not is_tight)


def test_equal_dose_flat_lower_bound_is_not_reported_as_physics():
    designs = [(name, {COUNTS: dose}, (0.7,)) for name, dose in product("AB", (1, 2))]
    summary = compute_summary(build_table(designs))
    assert summary.doses.note.str.contains("has no upper bound").all()
    assert summary.verdict == "mismatched"


def test_lower_bound_linear_observer_above_held_out_replaces_it():
    summary = summarise_systems(A=(0.6, 0.9, 0.8))
    assert summary.arms.bound.tolist() == ["", "upper", "lower"]
    assert f"between {summary.arms.auc[2]:.3f} Hotelling" in summary.headline


def test_lower_bound_template_trained_on_test_patients_is_not_used():
    table = replace(build_table([("A", {}, (0.6, 0.9, 0.8))]), study=make_imported_study(), score_version=1)
    assert compute_summary(table).arms.bound.tolist() == ["lower", "upper", ""]


def test_ranking_exact_arm_beside_loose_bounds_is_principal_and_firm():
    arms = *ARMS, Arm("ideal", protocol="population", true_ratio=True)
    designs = [("A", {}, (0.6, 0.95, 0.6, 0.7)), ("B", {}, (0.6, 0.9, 0.6, 0.8))]
    summary = compute_summary(build_table(designs, arms))
    assert summary.arms.protocol[summary.arms.principal].tolist() == ["population"] * 2
    assert (summary.best.design[0], summary.best.firm[0]) == ("B", True)
    assert summary.rivals.efficiency.notna().all()


@pytest.mark.parametrize("score_version", [1, 2])
def test_ranking_unequal_scan_times_is_not_firm(score_version):
    bins = "acquisition.bins"
    table = build_table([("A", {bins: 24}, (0.8, 0.85)), ("A", {bins: 64}, (0.7, 0.75))])
    study = Study.load("cardiac").replace({"sweep": {bins: [24, 64]}})
    best = compute_summary(replace(table, study=study, score_version=score_version)).best
    assert best.firm[0] == best.optimum[0] == (score_version == 2)


def test_advice_without_held_out_arm_names_the_protocols():
    summary = compute_summary(build_table([("A", {}, (0.9, 0.7))], ARMS[1:]))
    assert summary.rivals.note[0].endswith('list "held_out" and "matched" in background.protocols')


@pytest.mark.parametrize("is_matched", [True, False])
def test_efficiency_is_given_only_against_a_matched_population_observer(is_matched):
    arms = Arm("ideal", None, "population", true_ratio=is_matched), Arm("hotelling")
    (row,) = compute_summary(build_table([("A", {}, [0.8, 0.75])], arms)).rivals.itertuples()
    assert np.isfinite(row.efficiency) == is_matched
    assert ("mismatched" in row.note) != is_matched
