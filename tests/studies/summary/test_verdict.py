from dataclasses import replace

import numpy as np
import pytest

from idealobs.engine.scores import Flag
from idealobs.studies.models.base import AUDIT, Arm
from idealobs.studies.summary import Verdict, compute_summary
from tests.support.coverage_simulation import simulate_verdicts
from tests.support.study_factories import make_imported_study, make_lumpy_study
from tests.support.synthetic_scores import (
    IDEAL,
    make_bound_arm,
    make_score_table,
    make_systems_table,
    simulate_log_ratios,
)


def summarise_single_arm(values, arm=IDEAL, **options):
    return compute_summary(make_score_table([("A", arm)], values, **options)).arms.iloc[0]


@pytest.mark.parametrize("true_auc", [0.7, 0.87])
def test_verdict_passes_true_ratios_and_rejects_distorted_scores(true_auc):
    assert np.mean(simulate_verdicts(true_auc, 150) == Verdict.TRUSTWORTHY) >= 0.97
    assert np.mean(simulate_verdicts(true_auc, 60, shift=0.3) == Verdict.NOT_TRUSTWORTHY) >= 0.9
    assert np.mean(simulate_verdicts(true_auc, 60, scale=1.5) == Verdict.NOT_TRUSTWORTHY) >= 0.9


def test_verdict_thirty_valid_arms_keeps_false_alarm_rate():
    assert np.mean(simulate_verdicts(0.8, 40, arms=30) == Verdict.TRUSTWORTHY) >= 0.95


def test_verdict_bias_within_tolerance_is_trustworthy():
    assert set(simulate_verdicts(0.7, 2, shift=0.02, scale=1.02, pairs=100_000)) == {Verdict.TRUSTWORTHY}


def test_verdict_stuck_chains_passing_checks_is_not_trustworthy():
    summary = compute_summary(
        make_score_table([("A", IDEAL)], simulate_log_ratios(0.97, 500), flags=Flag.STUCK)
    )
    assert not summary.checks.failed.any()
    assert summary.headline.endswith("not trustworthy.")
    assert "100% of the scores are flagged, mostly as stuck" in summary.warnings[0]
    assert summary.arms.flagged[0] == 1000
    assert np.isnan(summary.arms.sharper_auc[0])


def test_verdict_one_percent_flagged_is_trustworthy():
    arm = summarise_single_arm(simulate_log_ratios(0.8, 500), flags=np.arange(1000) % 100 == 0)
    assert (arm.flagged, arm.verdict) == (10, Verdict.TRUSTWORTHY)


def test_verdict_large_monte_carlo_error_is_not_trustworthy():
    values = simulate_log_ratios(0.8, 500) + np.random.default_rng(1).normal(0, 1, 1000)
    arm = summarise_single_arm(values, errors=1.0)
    assert arm.verdict == Verdict.NOT_TRUSTWORTHY
    assert arm.reason.startswith("Monte Carlo error lowers the AUC")


@pytest.mark.parametrize("flag", [Flag.NONE, Flag.POOR_FIT])
def test_verdict_held_out_arm_is_mismatched_with_or_without_flags(flag):
    arm = summarise_single_arm(
        3 * simulate_log_ratios(0.8, 500) - 2, make_bound_arm("held_out", 54), flags=flag
    )
    assert arm.verdict == "mismatched"
    assert ("explains 100% of the images" in arm.reason) == bool(flag)
    assert np.isnan(arm.sharper_auc)


def test_headline_separated_classes_does_not_blame_pairs():
    summary = compute_summary(make_systems_table([1 - 1e-12], 2000))
    assert summary.headline.endswith("the scores cannot be checked.")
    assert not any("pairs" in note for note in summary.notes)


@pytest.mark.parametrize(
    ("kind", "ideal", "expected"),
    [
        ("anatomy", {}, "the sum has no setting to tune"),
        ("anatomy", {"method": "metropolis"}, "raise ideal.iterations"),
        ("anatomy", {"method": "metropolis", "as_published": True}, "remove ideal.as_published"),
        ("lumpy", {}, "raise ideal.budget"),
    ],
)
def test_advice_failed_check_fits_the_method(kind, ideal, expected):
    study = make_imported_study(ideal=ideal) if kind == "anatomy" else make_lumpy_study(ideal=ideal)
    table = replace(make_score_table([("A", IDEAL)], simulate_log_ratios(0.8, 500) + 1), study=study)
    assert expected in compute_summary(table).arms.reason[0]


def test_verdict_few_pairs_or_faint_signal_is_too_few_pairs():
    assert summarise_single_arm(simulate_log_ratios(0.8, 50)).verdict == Verdict.TOO_FEW_PAIRS
    assert "pairs to be sensitive" in summarise_single_arm(simulate_log_ratios(0.56, 300)).reason


@pytest.mark.parametrize(
    ("true_auc", "arm", "message"), [(0.999, Arm("hotelling"), "too near 1"), (0.51, IDEAL, "too near 0.5")]
)
def test_ranking_saturated_auc_is_provisional(true_auc, arm, message):
    scores = simulate_log_ratios([true_auc, true_auc], 2000)
    summary = compute_summary(make_score_table([("A", arm), ("B", arm)], scores, observers=[arm.observer]))
    assert message in summary.best.reason[0]
    assert any(message in warning for warning in summary.warnings)


@pytest.mark.parametrize(
    ("true_aucs", "arm", "remedy"),
    [
        ((0.79, 0.999), 1, "enlarge the database"),
        ((0.99, 0.999), 1, "lower the dose"),
        ((0.51, 0.7), 0, "enlarge the database"),
        ((0.51, 0.52), 0, "raise the dose"),
    ],
)
def test_advice_saturated_bound_names_database_unless_both_saturate(true_aucs, arm, remedy):
    rows = [("A", make_bound_arm(protocol, 54)) for protocol in ("held_out", "matched")]
    assert (
        compute_summary(make_score_table(rows, simulate_log_ratios(true_aucs, 2000)))
        .arms.reason[arm]
        .endswith(f"{remedy}.")
    )


@pytest.mark.parametrize(
    ("shifted_count", "verdict"), [(0, Verdict.TRUSTWORTHY), (8, Verdict.NOT_TRUSTWORTHY)]
)
def test_audit_shifted_scores_are_counted_as_disagreeing(shifted_count, verdict):
    values = np.vstack([simulate_log_ratios(0.8, 500), np.full(1000, np.nan)])
    values[1, ::20] = values[0, ::20] - 0.1 - 2.9 * (np.arange(50) < shifted_count)
    summary = compute_summary(make_score_table([("A", IDEAL), ("A", Arm(AUDIT))], values, errors=0.1))
    audit = summary.audit.iloc[0]
    assert (audit.cases, audit.disagreeing) == (50, shifted_count)
    assert audit.mean_difference == pytest.approx(0.1 + 2.9 * shifted_count / 50)
    assert audit.within_two_errors == pytest.approx(1 - shifted_count / 50)
    assert audit.rms_difference**2 == pytest.approx(0.01 + 8.99 * shifted_count / 50)
    assert summary.arms.verdict.tolist() == [verdict]


@pytest.mark.parametrize(
    ("observer", "true_auc", "verdict"),
    [
        ("hotelling", 0.9, Verdict.NOT_TRUSTWORTHY),
        ("hotelling", 0.7, Verdict.TRUSTWORTHY),
        ("background_known", 0.7, Verdict.NOT_TRUSTWORTHY),
        ("background_known", 0.9, Verdict.TRUSTWORTHY),
    ],
)
def test_verdict_observer_order_violation_is_not_trustworthy(observer, true_auc, verdict):
    table = make_score_table(
        [("A", IDEAL), ("A", Arm(observer))], simulate_log_ratios([0.8, true_auc], 500, shared=0.5)
    )
    assert compute_summary(table).verdict == verdict
