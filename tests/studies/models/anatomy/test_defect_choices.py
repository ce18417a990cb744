"""Defects of unknown wall, extent and severity, in generated torsos and imported databases."""

import numpy as np
import pytest
from scipy.special import logsumexp

from idealobs.engine.random_streams import sample_variant_index
from idealobs.engine.scores import LocalizedScores, run_to_completion
from idealobs.studies import Study
from idealobs.studies.errors import InputError, StudyError
from idealobs.studies.models.anatomy.data_export import export_imported_data
from idealobs.studies.models.registry import create_model
from idealobs.studies.observers.registry import create_observers
from tests.support.database_reference import integrate_log_ratio
from tests.support.import_factories import make_projection_study, resolve_study

WALLS = ["lateral", "septal"]
CHOICES = {"signal.wall": {"choices": WALLS}, "signal.severity": {"choices": [0.3, 0.5]}}
STUDY = Study.from_dict(
    {
        "background": {"kind": "anatomy", "anatomies": 3, "protocols": ["pooled"]},
        "acquisition": {"geometry": "slice", "activity_mbq": 900, "seconds": 60},
        "systems": [{"name": "LEHR", "collimator": "siemens-lehr"}],
    }
)
CASES = range(6)


def create_point_model(arrays, study):
    return create_model(study.points[0].study, arrays)


def score_cases(model, observer, cases=CASES):
    return run_to_completion(
        create_observers(observer, model)[0].score_cases(cases, model.simulate_cases(cases))
    )


@pytest.fixture
def build_imported_study(tmp_path, arrays):
    """Ten anatomies with two defects in separate bins, which differ in strength."""
    rng = np.random.default_rng(0)
    heart, body = rng.uniform(200, 240, (2, 10, 8))
    left, right = heart * (np.arange(8) < 2), heart * (np.arange(8) > 4)
    np.savez(tmp_path / "database.npz", heart=heart, body=body, defect_left=left, defect_right=right)

    def build(defect, **tables):
        study = make_projection_study({"path": str(tmp_path / "database.npz"), "defect": defect}, **tables)
        return resolve_study(study.replace({"background.protocols": ["pooled"]}), arrays)

    return build


def test_database_sum_with_walls_and_severities_matches_brute_force(arrays):
    model = create_point_model(arrays, STUDY.replace(CHOICES))
    scores, images = score_cases(model, "ideal"), model.simulate_cases(CASES).images
    expected = np.array(
        [[integrate_log_ratio(database, image.ravel()) for database in model.databases] for image in images]
    )
    by_wall = logsumexp(expected.reshape(len(CASES), 2, 2), axis=2)
    assert [database.severity for database in model.databases] == [0.3, 0.5, 0.3, 0.5]
    assert scores.values[0] == pytest.approx(logsumexp(expected, axis=1) - np.log(4), abs=0.03)
    assert scores.localizations["rating"][0] == pytest.approx(by_wall.max(axis=1), abs=0.03)
    assert scores.localizations["location"][0].tolist() == by_wall.argmax(axis=1).tolist()


@pytest.mark.parametrize("protocol", ["pooled", "population"])
def test_background_known_with_choices_matches_direct_sum(arrays, protocol):
    model = create_point_model(arrays, STUDY.replace(CHOICES | {"background.protocols": [protocol]}))
    scores, simulated = score_cases(model, "background_known"), model.simulate_cases(CASES)
    for case, (image, background, signal, truth) in enumerate(zip(*simulated, strict=True)):
        signals, variant_index = model.render_variant_signals(truth), sample_variant_index(1, case, 4)
        log_ratios = np.sum(image * np.log1p(signals / background) - signals, axis=(1, 2))
        assert signal == pytest.approx(signals[variant_index])
        assert scores.values[0, case] == pytest.approx(logsumexp(log_ratios) - np.log(4), abs=1e-6)
        assert scores.localizations["true_location"][0, case] == variant_index // 2


@pytest.mark.parametrize("observer", ["ideal", "background_known"])
def test_scores_with_one_choice_equal_those_of_the_known_signal(arrays, observer):
    known = {"signal.wall": "lateral", "signal.extent": 0.2, "signal.severity": 0.3}
    expected, scores = (
        score_cases(create_point_model(arrays, STUDY.replace(changes)), observer)
        for changes in (known, {key: {"choices": [value]} for key, value in known.items()})
    )
    assert np.array_equal(scores.values, expected.values)
    assert not isinstance(scores, LocalizedScores)


def test_population_observer_with_strong_defects_reports_the_true_walls(arrays):
    changes = {
        "signal": {"wall": {"choices": WALLS}, "severity": 0.9},
        "background.protocols": ["population"],
        "acquisition": {"views": 6, "rows": 4, "activity_mbq": 900, "seconds": 600},
    }
    model = create_point_model(arrays, STUDY.replace(changes))
    localizations = score_cases(model, "ideal", range(1, 8, 2)).localizations[0]
    assert set(localizations["true_location"]) == {0, 1}
    assert localizations["location"].tolist() == localizations["true_location"].tolist()


def test_database_sum_with_imported_defects_is_the_mean_of_the_known_defects(arrays, build_imported_study):
    model, *known_models = (
        create_point_model(arrays, build_imported_study(defect))
        for defect in ({"choices": ["right", "left"]}, "right", "left")
    )
    images = model.simulate_cases(CASES).images
    scores, *known = (
        run_to_completion(point_model.create_ideal_observers()[0].score_images(CASES, images))
        for point_model in (model, *known_models)
    )
    log_ratios = np.vstack([result.values for result in known])
    assert scores.values[0] == pytest.approx(logsumexp(log_ratios, axis=0) - np.log(2))
    assert scores.localizations["location"][0].tolist() == log_ratios.argmax(axis=0).tolist()
    assert set(scores.localizations["true_location"][0]) == {-1}


@pytest.mark.parametrize("observer", ["hotelling", "channelized_hotelling"])
def test_scanning_observer_with_imported_defects_localizes_strong_signals(
    arrays, build_imported_study, observer
):
    study = build_imported_study({"choices": ["right", "left"]}, signal={"severity": 1}, observers=[observer])
    localizations = score_cases(create_point_model(arrays, study), observer, range(1, 40, 2)).localizations[0]
    assert localizations["location"].tolist() == localizations["true_location"].tolist()


def test_export_with_imported_defects_keeps_names_and_fingerprint(arrays, build_imported_study, tmp_path):
    study = build_imported_study({"choices": ["right", "left"]}, comparison={"rank_by": "lroc"})
    exported = export_imported_data(study, arrays, tmp_path / "export")
    reimported = resolve_study(Study.from_dict(exported.to_dict(), tmp_path / "export"), arrays)
    assert reimported.location_names == study.location_names == ("right", "left")
    assert reimported.fingerprint == study.fingerprint


@pytest.mark.parametrize(
    ("choices", "message"), [(["left", "top"], "no defect 'top'"), (["left", "Defect_Left"], "are one array")]
)
def test_import_with_invalid_defect_choices_raises(build_imported_study, choices, message):
    with pytest.raises(InputError, match=message):
        build_imported_study({"choices": choices})


@pytest.mark.parametrize("defect", ["left", {"choices": ["right", "left"]}])
def test_study_with_other_defects_in_second_system_is_refused(defect):
    tables = [{"path": "a.npz", "defect": setting} for setting in ({"choices": ["left", "right"]}, defect)]
    with pytest.raises(StudyError, match="in the same order"):
        make_projection_study(*tables)


def test_preview_with_wall_choices_shows_each_candidate_location(arrays):
    titles = [image.title for image in create_point_model(arrays, STUDY.replace(CHOICES)).render_preview()]
    assert titles[-2:] == ["Candidate location: lateral", "Candidate location: septal"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (CHOICES | {"ideal.method": "metropolis"}, "needs a known signal"),
        (CHOICES | {"sweep": {"signal.severity": [0.1, 0.2]}}, "has choices and is also swept"),
        ({"signal.severity": {"choices": list(np.arange(1, 66) / 100)}}, "65 combinations; the limit is 64"),
        ({"signal.extent": {"choices": list(np.arange(1, 20) / 100)}}, "19 defect regions; the limit is 18"),
        ({"signal.extent": {"choices": [0.1, 0.001]}}, "only a few pixels across"),
        ({"signal.wall": {"choices": ["anterior", "front"]}}, r"signal\.wall"),
    ],
)
def test_study_with_unsupported_choices_is_refused(changes, message):
    with pytest.raises(StudyError, match=message):
        STUDY.replace(changes)
