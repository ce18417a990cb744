"""The population protocol, from the study file to the summary."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

from idealobs.engine.roc.auc import auc, placements
from idealobs.engine.scores import Scores
from idealobs.studies import InputError, Study
from idealobs.studies.execution.plan import Plan
from idealobs.studies.execution.result_collector import ResultCollector
from tests.support.http_client import run_coroutine
from tests.support.study_factories import make_imported_study

SMALL = Study.from_dict(
    {
        "pairs": 2,
        "observers": ["ideal", "background_known"],
        "background": {"kind": "anatomy", "anatomies": 4, "fixed_subsets": 0},
        "acquisition": {"geometry": "volume", "views": 6, "rows": 8, "counts": 20_000},
        "systems": [{"name": "13", "collimator": {"fwhm_mm": 13, "hole_length_mm": 25}}],
    }
)
POPULATION_ONLY = SMALL.replace({"background.protocols": ["population"]})


def store_batches(store, study, aucs, pair_counts):
    """Store binormal scores with the AUC `aucs[protocol]`, up to about `pair_counts[scorer]` pairs."""
    plan, rng = Plan(study, store.home.arrays), np.random.default_rng(0)
    study_id = store.create_study(study, plan.layout, "owner", 2)
    scored_batches = []
    for batch in plan.generate_batches():
        if batch.cases.start < 2 * pair_counts[batch.point]:
            arms = plan.scorers[batch.point].arms
            separations = np.sqrt(2) * ndtri([[aucs.get(arm.protocol, 0.8)] for arm in arms])
            signs = np.array(batch.cases) % 2 - 0.5
            values = separations * (rng.standard_normal(len(signs)) + separations * signs)
            scored_batches.append((batch, Scores.from_exact_values(values)))
    store.results.add_batches(study_id, scored_batches)
    run_coroutine(ResultCollector(study_id, study, store.results).update_summary())
    return study_id


def test_protocols_by_default_are_population_for_torsos_and_both_bounds_for_imports():
    assert SMALL.protocols == ("population", "pooled", "held_out", "matched")
    assert make_imported_study().protocols == ("pooled", "held_out", "matched")


def test_protocols_population_with_imports_raises():
    with pytest.raises(InputError, match="population needs generated torsos"):
        make_imported_study(**{"background.protocols": ["population"]})


def test_observer_population_with_database_protocols_raises():
    with pytest.raises(InputError, match="only the population observer uses this"):
        SMALL.replace({"systems.observer_population": {"female_fraction": 0.1}})


def test_plan_population_only_builds_no_database(arrays):
    builders = {type(artifact.builder).__name__ for artifact in Plan(POPULATION_ONLY, arrays).dependencies}
    assert builders == {"ScanTimeShard", "StartSetShard"}


def test_plan_both_streams_finishes_database_batches_early(arrays):
    scorer_indices = [batch.point for batch in Plan(SMALL.replace({"pairs": 500}), arrays).generate_batches()]
    last_database_batch = np.flatnonzero(scorer_indices).max()
    assert last_database_batch < 0.05 * len(scorer_indices)


def test_summary_database_ahead_of_population_reports_all_database_pairs(store):
    study_id = store_batches(store, SMALL.replace({"pairs": 300}), {}, [10, 300])
    summary = store.get_snapshot(study_id).summary
    arms = summary.arms.set_index("protocol")
    assert summary.pairs == arms.pairs["population"] < 20
    assert arms.principal[lambda principal: principal].index.tolist() == ["population"]
    assert arms.pairs["matched"] == 300
    values = store.results.read_score_table(study_id, SMALL, 300).scores.values[[arms.arm["matched"]]]
    assert arms.auc["matched"] == pytest.approx(auc(placements(values[:, ::2], values[:, 1::2])).value[0])
    assert summary.gaps.arm.tolist() == [arms.arm["matched"]]


def test_summary_population_arm_with_small_pool_has_unclustered_error(store):
    study_id = store_batches(store, SMALL.replace({"pairs": 300}), {}, [300, 300])
    values = store.get_score_table(study_id).scores.values[:1]
    expected = auc(placements(values[:, ::2], values[:, 1::2])).standard_error[0]
    assert store.get_snapshot(study_id).summary.arms.standard_error[0] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("population_auc", "expected"), [(0.8, "enough"), (0.95, "pool too small")])
def test_required_size_with_population_arm_is_judged_against_it(store, population_auc, expected):
    changes = {"background.anatomies": 3000, "background.database_sizes": [3000], "pairs": 1500}
    study = SMALL.replace(changes | {"comparison.gap_tolerance": 0.1})
    aucs = {"population": population_auc, "held_out": 0.74, "matched": max(0.86, population_auc)}
    summary = store.get_snapshot(store_batches(store, study, aucs, [1500, 1500])).summary
    assert summary.sizes.gap[0] > 0.1
    assert summary.sizes.answer.tolist() == [expected]


@pytest.fixture(scope="module")
def handle(workspace):
    return workspace.submit_study(SMALL).wait()


def test_run_default_protocols_ranks_by_population_and_bounds_by_database(handle):
    arms = handle.results
    assert arms.protocol.fillna("").tolist() == ["population", "", "pooled", "held_out", "matched"]
    assert arms.database_size.isna().tolist() == [True, True, False, False, False]
    assert handle.summary.rivals.ideal_arm.tolist() == [0]


def test_inspect_population_case_repeats_score_and_covers_true_parameters(handle):
    task = handle.inspect(0, 3)
    task.finished.result()
    inspection = task.latest
    assert inspection.score.log_ratio == pytest.approx(handle.scores().scores.values[0, 3])
    assert "Fitted attenuation" in [image.title for image in inspection.pictures]
    width = inspection.posterior[0]
    assert width.name == "body_width_cm"
    assert abs(width.mean - width.true_value) < 4 * width.sd < 2


def test_score_images_reference_volumes_match_within_their_errors(workspace, data):
    study = Study.load(data / "studies" / "population_volume.toml")
    images = np.load(data / "reference" / "population_fwhm_13.npy")[:4]
    expected = pd.read_csv(data / "reference" / "population_fwhm_13.csv")[:4]
    scores = workspace.score_images(workspace.get_scorer(study, "13"), images)
    errors = np.hypot(scores.standard_error, expected.standard_error)
    assert (abs(scores.log_ratio - expected.log_ratio) < 4 * errors).all()


def test_observer_population_other_prior_keeps_images_and_is_not_true_ratio(workspace):
    matched, mismatched = workspace.plan_study(Study.load("population_prior")).scorers
    assert [arm.true_ratio for arm in (matched.arms[0], *mismatched.arms)] == [True, False]
    assert all(np.inf in prior.distributions[0] for prior in mismatched.model.observer_model.classes)
    images = [scorer.model.simulate_cases(range(2)).images for scorer in (matched, mismatched)]
    np.testing.assert_array_equal(*images)


def test_sweep_of_size_distribution_changes_only_that_size(workspace):
    sweep = {"background.population.women.body_width_cm.sd": [1, 4]}
    study = POPULATION_ONLY.replace({"sweep": sweep, "acquisition": {"activity_mbq": 500, "seconds": 10}})
    narrow, wide = (
        np.array([scorer.model.patient_model.draw_parameters(1, case).values for case in range(20)])
        for scorer in workspace.plan_study(study).scorers
    )
    assert np.flatnonzero((narrow != wide).any(axis=0)).tolist() == [0]
