import numpy as np
import pytest

from idealobs.engine.scores import Flag, run_to_completion
from idealobs.studies.errors import InputError, StudyError
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.anatomy.model import AnatomyModel
from idealobs.studies.models.artifacts import get_artifact_key
from idealobs.studies.spec.study import Study
from tests.support.database_reference import integrate_log_ratio, load_reference_images, load_torsos
from tests.support.study_factories import get_pairs_per_batch

SMALL = {"background.anatomies": 12, "background.database_sizes": [3, 12], "background.fixed_subsets": 1}
POOLED = {"background.protocols": ["pooled"]}
SHORT_CHAIN = {"ideal": {"method": "metropolis", "iterations": 200_000, "burn_in": 20_000}}


@pytest.fixture
def build_model(data, arrays):
    def build(name, changes=None, point=0):
        study = Study.load(data / "studies" / f"{name}.toml").replace(changes or {})
        return AnatomyModel(
            AnatomyModel.resolve_imports(study, arrays, FileAccess()).points[point].study, arrays
        )

    return build


@pytest.fixture
def save_arrays(tmp_path):
    def save(name, **arrays):
        np.savez(tmp_path / name, **arrays)
        return str(tmp_path / name)

    return save


def score_cases(model, cases):
    return run_to_completion(
        model.create_ideal_observers()[0].score_cases(cases, model.simulate_cases(cases))
    )


def test_model_current_score_version_gives_pinned_images_and_scores(build_model):
    """If this fails on purpose, raise `score_version` and pin the new values."""
    torso, imported = build_model("cardiac", SMALL), build_model("imported_database", SHORT_CHAIN)
    assert AnatomyModel.score_version == 2
    assert [get_pairs_per_batch(build_model(name)) for name in ("cardiac", "collimator_sweep")] == [316, 296]
    assert (get_pairs_per_batch(torso), get_pairs_per_batch(imported)) == (500, 16)
    assert torso.simulate_cases(range(2)).images.sum(axis=(1, 2)) == pytest.approx([8222, 8324], abs=2)
    assert score_cases(torso, range(1, 2)).values[:, 0] == pytest.approx(
        [6.712, 1.112, 6.712, 8.139, 1.112, 1.112, 4.103], abs=0.02
    )
    assert score_cases(imported, range(2)).values[0] == pytest.approx([-0.47, 0.37], abs=0.1)


def test_score_strong_defect_at_few_counts_reports_the_integration_error(build_model):
    strong = {"acquisition.counts": 500, "signal.severity": 0.8, "signal.extent": 0.3}
    model = build_model("cardiac", strong | {"background.anatomies": 3, "background.database_sizes": [3]})
    images = model.simulate_cases(range(12)).images
    scores = run_to_completion(model.create_ideal_observers()[0].score_images(range(12), images))
    errors = scores.values[0] - [integrate_log_ratio(model.database, image.ravel()) for image in images]
    assert np.sqrt(np.mean((errors / scores.errors[0]) ** 2)) == pytest.approx(1, abs=3 / np.sqrt(2 * 12))


def test_score_external_images_matches_reference_and_flags_poor_fit(build_model):
    images, right = load_reference_images()
    images = np.vstack([images, images[0, ::-1], 0 * images[0], 1e9 + images[0]]).reshape(-1, 3, 64)
    scores = run_to_completion(
        build_model("imported_database").create_ideal_observers()[0].score_images(range(27), images)
    )
    assert scores.values[0, :24] == pytest.approx(right, abs=0.005)
    assert scores.flags[0].tolist() == [Flag.NONE] * 24 + [Flag.POOR_FIT] * 3
    assert np.isfinite(scores.values).all()


@pytest.mark.parametrize("images", [np.ones((1, 64, 3)), -np.ones((1, 3, 64)), np.full((1, 3, 64), np.nan)])
def test_score_images_invalid_counts_raises(build_model, images):
    with pytest.raises(InputError, match=r"shape|not counts"):
        build_model("imported_database").create_ideal_observers()[0].check_images(images)


def test_score_is_independent_of_batch_and_other_arms(build_model):
    model = build_model("cardiac", SMALL)
    single_batch = score_cases(model, range(8)).values
    assert score_cases(model, range(4, 6)).values == pytest.approx(single_batch[:, 4:6], abs=1e-9)
    matched_only = build_model("cardiac", SMALL | {"background.protocols": ["matched"]})
    rows = [
        model.create_ideal_observers()[0].list_arms().index(arm)
        for arm in matched_only.create_ideal_observers()[0].list_arms()
    ]
    assert score_cases(matched_only, range(8)).values == pytest.approx(single_batch[rows], abs=0.01)


def test_points_share_patients_and_doses_share_artifacts(build_model):
    sharp, wide = build_model("cardiac", SMALL), build_model("cardiac", SMALL, point=1)
    double = build_model("cardiac", SMALL | {"acquisition.counts": 10_000})
    cases = sharp.simulate_cases(range(6))
    assert cases.truths == wide.simulate_cases(range(6)).truths
    assert double.simulate_cases(range(6)).backgrounds == pytest.approx(2 * cases.backgrounds)
    assert [get_artifact_key(dependency) for dependency in double.get_dependencies()] == [
        get_artifact_key(dependency) for dependency in sharp.get_dependencies()
    ]


def test_arm_is_true_ratio_only_if_database_contains_every_patient(build_model):
    true = [
        (arm.protocol, arm.database_size)
        for arm in build_model("cardiac", SMALL).create_ideal_observers()[0].list_arms()
        if arm.true_ratio
    ]
    assert true == [("pooled", 12), ("matched", 3), ("matched", 12)]


def test_score_mismatched_patients_flags_both_bounds(build_model, save_arrays, data):
    mirrored = {
        name: values[..., ::-1] if values.ndim > 1 else values for name, values in load_torsos().items()
    }
    files = {
        "path": str(data / "reference" / "anatomy_database.npz"),
        "patients": save_arrays("p.npz", **mirrored),
    }
    changes = {"systems.projections": files, "background.protocols": ["held_out", "matched"]}
    model = build_model("imported_database", changes | {"background.database_sizes": [300]})
    assert not any(arm.true_ratio for arm in model.create_ideal_observers()[0].list_arms())
    assert score_cases(model, range(4)).flags.tolist() == [[Flag.POOR_FIT] * 4] * 2


def test_score_custom_organs_shapes_and_weights_supports_both_methods(build_model, save_arrays):
    generator = np.random.default_rng(1)
    heart, gut = 20 + generator.random((2, 6, 2, 5, 4))
    weights = np.array([0.1, 0.9, 0.9, 2, 0.1, 4])
    changes = {
        "systems.projections": save_arrays(
            "d.npz", heart=heart, gut=gut, defect=heart * (gut > 20.7), weight=weights
        ),
        "background.activity": {"heart": {"min": 1, "max": 2}, "gut": {"min": 0, "max": 1, "ratio": True}},
    }
    model = build_model("imported_database", changes | POOLED)
    patients = [patient.anatomy for patient in model.simulate_cases(range(800)).truths]
    assert np.bincount(patients) / 800 == pytest.approx(weights / 8, abs=4 * np.sqrt(0.25 / 800))
    chain = score_cases(build_model("imported_database", changes | SHORT_CHAIN), range(6))
    assert (np.abs(chain.values - score_cases(model, range(6)).values) < 3 * chain.errors).all()
    with pytest.raises(StudyError, match="as_published: the published chain steps in lv_radius"):
        build_model("imported_database", changes | {"ideal": {"method": "metropolis", "as_published": True}})


def test_score_short_chain_is_flagged(build_model):
    ideal = {"method": "metropolis", "iterations": 200, "burn_in": 0, "block_iterations": 10}
    assert (
        np.mean(score_cases(build_model("imported_database", {"ideal": ideal}), range(10)).flags > 0) >= 0.9
    )


@pytest.mark.parametrize("changes", [{}, SHORT_CHAIN], ids=["sum", "chain"])
def test_inspect_case_ends_at_its_score(build_model, changes):
    model = build_model("imported_database", changes | POOLED)
    *_, last = model.create_ideal_observers()[0].inspect_case(
        3, model.create_ideal_observers()[0].list_arms()[0]
    )
    assert last.score.log_ratio == pytest.approx(score_cases(model, range(2, 4)).values[0, 1], abs=1e-9)
    assert last.likeliest[0]["anatomy"] == model.simulate_cases(range(3, 4)).truths[0].anatomy
    image, fitted = (labeled_image.values for labeled_image in last.pictures)
    assert fitted.sum() == pytest.approx(image.sum(), rel=0.03)
    assert len(last.blocks) == (400 if changes else 0)


def test_cases_with_custom_patient_ids_identify_imaged_anatomy(build_model, save_arrays):
    numbered = save_arrays("d.npz", **load_torsos(), patient=np.arange(1000.0, 1300.0))
    model = build_model("imported_database", {"systems.projections": numbered} | POOLED)
    *_, last = model.create_ideal_observers()[0].inspect_case(
        3, model.create_ideal_observers()[0].list_arms()[0]
    )
    (row,) = (row for row in last.likeliest if row["patient"])
    assert (
        row["anatomy"]
        == model.simulate_cases(range(3, 4)).truths[0].anatomy
        == row["patient (imported)"] - 1000
    )


def test_preview_volume_builds_no_artifacts(build_model, arrays):
    *_, image, signal = build_model("collimator_sweep").render_preview()
    assert image.values.shape == (6 * 8, 64)
    assert signal.values.sum() < 0 < image.values.sum()
    assert not arrays.root.exists()
