import numpy as np
import pytest

from idealobs.engine.roc.auc import auc
from idealobs.engine.scores import Flag, run_to_completion
from idealobs.studies import Study, simulate
from idealobs.studies.errors import InputError
from idealobs.studies.execution.batch_scorer import BatchScorer
from idealobs.studies.execution.plan import Batch, Plan
from idealobs.studies.models.anatomy.patients import get_patients
from idealobs.studies.models.registry import create_model
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from idealobs.studies.summary import compare, compute_running_aucs, compute_summary, find_stopping_pair_count
from idealobs.studies.summary.auc_estimates import AucEstimates, compute_placements
from idealobs.studies.summary.stopping import estimate_pairs_for_width
from tests.support.import_factories import make_phantom_study, make_projection_study, resolve_study
from tests.support.pool_coverage import measure_coverage, score_pools

TORSOS = Study.from_dict(
    {
        "pairs": 10,
        "observers": ["hotelling"],
        "background": {"kind": "anatomy", "anatomies": 10, "protocols": ["pooled", "held_out", "matched"]},
        "acquisition": {"geometry": "slice", "counts": 100_000},
        "systems": [{"name": "LEHR", "collimator": "siemens-lehr"}],
    }
)


@pytest.fixture
def random_projections(tmp_path):
    """Each anatomy's defect lies in a bin of its own, so other anatomies carry no information about it."""
    heart, body = np.full((2, 10, 4, 10), 1000.0)
    defect = heart * np.eye(10)[:, None]
    np.savez(tmp_path / "d.npz", heart=heart, body=body, defect=defect, weight=np.arange(1, 11))
    return make_projection_study({"path": str(tmp_path / "d.npz")}, observers=["hotelling"], pairs=10)


def store_scores(home, study, score_version):
    store = Store(DataDirectory(home))
    plan, cases = Plan(study, store.home.arrays), range(2 * study.pairs)
    study_id = store.create_study(study, plan.layout, "owner", score_version)
    scores = [
        (Batch(point, cases), run_to_completion(system.score_batch(cases)))
        for point, system in enumerate(plan.scorers)
    ]
    store.results.add_batches(study_id, scores)
    return store.results.read_score_table(study_id, study, study.pairs)


@pytest.mark.parametrize("source", ["torsos", "swept pool", "projections", "phantoms"])
def test_get_patients_every_source_equals_the_simulated_truths(arrays, tmp_path, random_projections, source):
    studies = {
        "torsos": TORSOS,
        "swept pool": TORSOS.replace({"sweep": {"background.anatomies": [3, 10]}}),
        "projections": random_projections,
        "phantoms": make_phantom_study(tmp_path),
    }
    study = resolve_study(studies[source], arrays)
    simulated = [create_model(point.study, arrays).simulate_cases(range(40)) for point in study.points]
    expected = np.array([[patient.anatomy for patient in cases.truths] for cases in simulated])
    assert (get_patients(study, arrays, 40) == expected).all()


def test_stored_study_small_pool_has_the_pool_in_every_interval(home):
    changes = {"pairs": 1000, "observers": ["hotelling", "non_prewhitening"], "precision": {"width": 0.07}}
    table = store_scores(home, TORSOS.replace(changes), score_version=1)
    errors = compute_summary(table).arms["standard_error"]
    delong = auc(compute_placements(table.scores.values)).standard_error
    assert errors[0] > 2 * delong[0]
    assert compute_running_aucs(table, 0)["standard_error"].iloc[-1] == pytest.approx(errors[0])
    assert compare(table, [0, 1])["standard_error"][0] > np.hypot(*delong)
    assert find_stopping_pair_count(table) is None
    assert estimate_pairs_for_width(AucEstimates(table), 0.07) is None


def test_intervals_pools_of_12_torsos_cover_the_mean_over_seeds(tmp_path):
    replicates = score_pools(12, 200, 24, str(tmp_path), population_size=400)
    areas, differences = measure_coverage(replicates)
    delong_areas, _ = measure_coverage([placed._replace(patients=None) for placed in replicates])
    assert min(areas.mean(), differences.mean()) > 0.9 > delong_areas.mean()


@pytest.mark.parametrize(("score_version", "expected"), [(1, True), (2, False)])
def test_stored_camera_sweep_first_score_version_names_its_faults(home, score_version, expected):
    study = TORSOS.replace({"sweep": {"acquisition.bins": [48, 64]}})
    notes = " ".join(compute_summary(store_scores(home, study, score_version)).notes)
    assert ("different scan times" in notes) == ("on the test patients" in notes) == expected


def test_hotelling_generated_torsos_has_a_template_independent_of_the_pool(arrays):
    studies = TORSOS, TORSOS.replace({"background.anatomies": 30, "seed": 2})
    first, second = (
        create_model(study.points[0].study, arrays).compute_moments().signal for study in studies
    )
    assert first == pytest.approx(second)


def test_hotelling_imports_learns_nothing_of_the_test_patient(arrays, random_projections):
    system = BatchScorer(resolve_study(random_projections, arrays).points[0].study, arrays)
    assert auc(compute_placements(run_to_completion(system.score_batch(range(400))).values)).value < 0.5


def test_simulate_cases_beyond_the_study_uses_other_torsos(home):
    fixed = TORSOS.replace({"background.activity": dict.fromkeys(TORSOS.background.activity, 1.0)})
    training_cases = range(1_000_000, 1_000_050)
    study_patients = simulate(fixed, cases=training_cases, training=False)
    for training in (simulate(fixed, cases=training_cases), simulate(fixed, training=True)):
        assert all(patient.anatomy < 0 for patient in training.truths)
        assert not set(training.signals.sum(axis=(1, 2))) & set(study_patients.signals.sum(axis=(1, 2)))


def test_simulate_training_on_imports_needs_excluded_anatomies(home, random_projections):
    with pytest.raises(InputError, match="give exclude_anatomies"):
        simulate(random_projections, training=True)
    with pytest.warns(UserWarning, match="share the study's patients"):
        simulate(random_projections, cases=range(100, 200))
    training = simulate(random_projections, cases=range(100, 200), exclude_anatomies=range(7))
    assert {patient.anatomy for patient in training.truths} == {7, 8, 9}


def test_score_high_counts_flags_only_the_largest_held_out_arm(arrays):
    changes = {"observers": ["ideal"], "acquisition.counts": 1e7, "background.database_sizes": [5, 10]}
    system = BatchScorer(TORSOS.replace(changes).points[0].study, arrays)
    flags = run_to_completion(system.score_batch(range(4))).flags
    expected = [(arm.protocol, arm.database_size) == ("held_out", 10) for arm in system.arms]
    assert (flags == Flag.POOR_FIT * np.array(expected)[:, None]).all()
