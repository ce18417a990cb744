from itertools import product

import numpy as np
import pytest
from scipy.special import ndtr

from idealobs.studies.models.base import FIXED, Arm
from idealobs.studies.summary import compute_summary
from idealobs.studies.summary.auc_estimates import AucEstimates
from idealobs.studies.summary.designs import rank_designs
from tests.support.coverage_simulation import compute_coverage
from tests.support.synthetic_scores import (
    IDEAL,
    make_bound_arm,
    make_score_table,
    make_systems_table,
    simulate_log_ratios,
)

FWHM, COUNTS = "systems.collimator.fwhm_mm", "acquisition.counts"


def summarise_rows(true_aucs, pairs=3000, seed=0, shared=0.99, **settings):
    """`true_aucs` lists each row of the table with its true AUC last."""
    values = simulate_log_ratios([row[-1] for row in true_aucs], pairs, seed, shared)
    return compute_summary(make_score_table([row[:-1] for row in true_aucs], values, **settings))


def test_ranking_close_runner_up_is_reported_as_tied():
    summary = compute_summary(make_systems_table([0.7, 0.85, 0.849], 500, shared=0.9))
    assert set(summary.ranking.design[summary.ranking.tied]) == {"S1", "S2"}
    assert "statistically tied" in summary.headline
    assert summary.best.more_pairs[0] > 0
    assert summary.arms.best.tolist() == (summary.arms.auc == summary.arms.auc.max()).tolist()


def test_best_equal_designs_rarely_has_sole_winner():
    winners = [
        compute_summary(make_systems_table([0.8] * 4, 100, seed)).best.tied[0] == "" for seed in range(100)
    ]
    assert np.mean(winners) <= 0.05


def test_ranking_below_min_pairs_is_tied_and_provisional():
    summary = compute_summary(make_systems_table([0.9999, 0.55], 12))
    assert summary.ranking.tied.all()
    assert not summary.best.firm[0]


def test_findings_disagreeing_bounds_name_both_leaders():
    true_aucs = {
        ("A", "held_out"): 0.7,
        ("A", "matched"): 0.72,
        ("B", "held_out"): 0.65,
        ("B", "matched"): 0.8,
    }
    rows = [
        (name, make_bound_arm(protocol, 100), {"signal.severity": severity}, true_auc)
        for (name, protocol), true_auc in true_aucs.items()
        for severity in (0.2, 0.3)
    ]
    findings = summarise_rows(rows).findings
    assert findings[0].startswith(
        "The leader is A under the lower bound and B under the upper at signal severity 0.2 and "
        "signal severity 0.3."
    )


def test_ranking_upper_bound_only_is_provisional():
    summary = summarise_rows(
        [("A", make_bound_arm("matched", 9), 0.8), ("B", make_bound_arm("matched", 9), 0.7)]
    )
    assert "only an upper bound" in summary.best.reason[0]
    assert summary.headline.startswith("A leads under the upper bound alone (AUC at most 0.")


def summarise_dose_sweep(peak, doses=({COUNTS: 100}, {COUNTS: 400}), **options):
    """d^2 is proportional to the dose, and falls by half for each step of FWHM from the peak."""
    rows = []
    for fwhm, dose in product((6, 8, 10), doses):
        squared = np.prod(list(dose.values())) / 100 * 0.5 ** (abs(fwhm - peak) / 2)
        rows.append(("Family", IDEAL, {FWHM: fwhm} | dose, ndtr(np.sqrt(squared / 2))))
    return summarise_rows(rows, **options)


@pytest.mark.parametrize(("peak", "edge"), [(8, ""), (10, FWHM)])
def test_best_dose_sweep_ranks_at_equal_dose_and_reports_edge(peak, edge):
    summary = summarise_dose_sweep(peak)
    assert summary.best[[FWHM, COUNTS, "edge"]].to_numpy().tolist() == [[peak, 100, edge], [peak, 400, edge]]
    assert summary.headline.startswith(f"Family (FWHM {peak} mm) is best at every value of counts")
    assert any("edge" in warning for warning in summary.warnings) == bool(edge)


@pytest.mark.parametrize("key", [COUNTS, "acquisition.seconds", "systems.height", "signal.severity"])
def test_best_dose_or_condition_sweep_is_empty(key):
    summary = summarise_rows([("A", IDEAL, {key: 1}, 0.7), ("A", IDEAL, {key: 2}, 0.8)])
    assert summary.best.empty
    assert "runs from" in summary.headline


@pytest.mark.parametrize("key", [COUNTS, "acquisition.activity_mbq"])
def test_equal_dose_double_efficiency_is_half(key):
    doses = summarise_dose_sweep(10, ({key: 100}, {key: 400}), pairs=10_000).doses.set_index(
        [FWHM, "reference_dose"]
    )
    assert doses.ratio[8, 400] == pytest.approx(0.5, rel=0.05)
    assert doses.note[8, 400] == ""
    assert np.isnan(doses.dose[10, 100])
    assert doses.note[10, 100] == "below 50"


def test_equal_dose_interval_has_nominal_coverage():
    rows = [summarise_dose_sweep(10, pairs=400, seed=seed, shared=0.9).doses.iloc[1] for seed in range(120)]
    covered = compute_coverage([row.dose_low for row in rows], 200, [row.dose_high for row in rows])
    assert 0.89 < covered < 1


def test_equal_dose_identical_scores_equals_reference_dose():
    rows = [(name, IDEAL, {COUNTS: dose}) for name in "AB" for dose in (100, 400)]
    doses = compute_summary(
        make_score_table(rows, np.tile(simulate_log_ratios([0.7, 0.85], 500), (2, 1)))
    ).doses
    assert doses[["dose_low", "dose", "dose_high"]].to_numpy() == pytest.approx(
        np.outer([100, 400], [1, 1, 1])
    )


def test_equal_dose_named_reference_is_used():
    true_aucs = {("A", 1): 0.7, ("A", 2): 0.77, ("B", 1): 0.72, ("B", 2): 0.79}
    rows = [(name, IDEAL, {COUNTS: dose}, true_auc) for (name, dose), true_auc in true_aucs.items()]
    doses = summarise_rows(rows, comparison={"reference": "B"}).doses
    assert set(zip(doses.design, doses.reference, strict=True)) == {("A", "B")}
    assert (doses.ratio > 1).all()
    assert doses.note.tolist() == ["", "extrapolated"]


@pytest.mark.parametrize(
    ("gaps", "pairs", "answer", "size"),
    [
        ((0.08, 0.002, 0.001), 3000, "enough", 100),
        ((0.001, 0.05, 0.001), 3000, "enough", 1000),
        ((0.08, 0.05, 0.03), 3000, "pool too small", 0),
        ((0.08, 0.05, 0.01), 40, "too few pairs", 0),
    ],
)
def test_size_needed_converging_gap_is_smallest_size_below_tolerance(gaps, pairs, answer, size):
    rows = []
    for anatomies, gap in zip((10, 100, 1000), gaps, strict=True):
        rows += [
            ("A", make_bound_arm("held_out", anatomies), 0.75 - gap),
            ("A", make_bound_arm("matched", anatomies), 0.75),
        ]
    summary = summarise_rows(rows, pairs)
    assert (summary.sizes.answer[0], summary.sizes.size_needed.fillna(0)[0]) == (answer, size)
    assert (abs(summary.gaps.gap - list(gaps)) < 4 * summary.gaps.standard_error).all()


@pytest.mark.parametrize("gap", [-0.01, 0.03])
def test_sizes_gap_interval_spanning_tolerance_is_too_few_pairs(gap):
    rows = [("A", make_bound_arm("held_out", 10), 0.75 - gap), ("A", make_bound_arm("matched", 10), 0.75)]
    (size,) = summarise_rows(rows, 300, shared=0.5).sizes.itertuples()
    assert size.gap_low < 0.01 < size.gap_high
    assert (size.gap < 0.01) == (gap < 0.01)
    assert size.answer == "too few pairs"


def test_summarise_repeats_give_spreads_and_no_arm_rows():
    fixed = [("A", Arm("ideal", 10, FIXED, repeat), 0.6 + 0.05 * repeat) for repeat in range(3)]
    seeds = [("A", make_bound_arm("matched", 10)._replace(repeat=repeat), 0.8) for repeat in range(4)]
    summary = summarise_rows(fixed + seeds)
    assert summary.arms.arm.tolist() == [3]
    assert (summary.fixed_subsets.repeats[0], summary.chain_seeds.repeats[0]) == (3, 4)
    assert summary.fixed_subsets.auc_sd[0] == pytest.approx(0.05, abs=0.004)
    assert summary.chain_seeds.auc_sd[0] < 0.003


def test_rank_designs_equal_designs_controls_familywise_error():
    """The leader is selected from the data, so any two of the designs could have been the pair compared."""
    ranked = [rank_designs(AucEstimates(make_systems_table([0.8] * 12, 100, seed))) for seed in range(200)]
    assert np.mean([not all(row.tied for row in ranking) for (ranking,) in ranked]) <= 0.05


def test_warnings_reference_without_dose_sweep_names_the_key():
    def has_reference_warning(summary):
        return any("comparison.reference" in warning for warning in summary.warnings)

    assert has_reference_warning(
        compute_summary(make_systems_table([0.7, 0.8], 100, comparison={"reference": "S1"}))
    )
    assert not has_reference_warning(compute_summary(make_systems_table([0.7, 0.8], 100)))
    assert not has_reference_warning(summarise_dose_sweep(8, pairs=100, comparison={"reference": "Family"}))
