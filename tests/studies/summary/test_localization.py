"""LROC results, from stored scores to the summary."""

import numpy as np
import pandas as pd
import pytest

from idealobs.engine.scores import Scores
from idealobs.studies import InputError, Study
from idealobs.studies.execution.plan import Batch, Plan
from idealobs.studies.observers.scanning import attach_localizations
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from idealobs.studies.summary import (
    Summary,
    add_external_scores,
    case_scores,
    compute_lroc_curve,
    compute_summary,
)

PAIR_COUNT = 200
SETTINGS = {
    "name": "Three locations",
    "pairs": PAIR_COUNT,
    "observers": ["ideal"],
    "ideal": {"audit_every": 0},
    "background": {"kind": "lumpy"},
    "signal": {"centre": {"choices": [[8, 8], [8, 40], [40, 8]]}},
    "systems": [{"name": "Detects"}, {"name": "Localizes"}],
}


def store_scores(directory, rank_by="roc"):
    """Return the table of a copy of a stored study, and the scores that were stored for each system."""
    store, rng = Store(DataDirectory(directory)), np.random.default_rng(0)
    study = Study.from_dict(SETTINGS | {"comparison": {"rank_by": rank_by}})
    plan, cases = Plan(study, store.home.arrays), np.arange(2 * PAIR_COUNT)
    layout, model = plan.layout, plan.scorers[0].model
    study_id, truth = store.create_study(study, layout, "owner", 1, ""), model.sample_variant_indices(cases)
    expected = []
    for point, (separation, accuracy) in enumerate([(2.0, 0.2), (1.0, 0.9)]):
        values = separation * (rng.normal(size=(1, cases.size)) + separation * (cases % 2 - 0.5))
        locations = np.where(rng.random(cases.size) < accuracy, truth, (truth + 1) % 3)
        scores = attach_localizations(model, Scores.from_exact_values(values), values + 1, locations, cases)
        batches = [range(100, cases.size), range(100)]
        store.results.add_batches(
            study_id, [(Batch(point, b), scores.select_scores(cases=slice(b.start, b.stop))) for b in batches]
        )
        expected.append(scores.localizations[0])
    copy_id = store.create_study(study, layout, "owner", 1, study_id)
    return store.results.read_score_table(copy_id, study, PAIR_COUNT - 1), np.array(expected)[:, :-2]


def test_summary_of_stored_localizations_matches_double_loop(tmp_path):
    table, expected = store_scores(tmp_path)
    np.testing.assert_array_equal(table.scores.localizations, expected)
    summary = Summary.from_json(compute_summary(table).to_json())
    for arm, (absent, present) in enumerate(zip(expected[:, 0::2], expected[:, 1::2], strict=True)):
        is_localized = present["location"] == present["true_location"]
        area = np.mean((present["rating"][:, None] > absent["rating"]) & is_localized[:, None])
        row, curve = summary.arms.iloc[arm], compute_lroc_curve(table, arm, 1000)
        assert row["lroc_auc_low"] < row["lroc_auc"] == pytest.approx(area)
        assert row["localized_fraction"] == pytest.approx(is_localized.mean())
        assert np.trapezoid(curve["localized_fraction"], curve["false_positive_fraction"]) == pytest.approx(
            area
        )
        by_location = summary.tables["locations"].query("arm == @arm")["localized_fraction"]
        np.testing.assert_allclose(
            by_location, pd.Series(is_localized).groupby(present["true_location"]).mean()
        )
    assert case_scores(table, 1)["location_index"].tolist() == expected["location"][1].tolist()


@pytest.mark.parametrize(("rank_by", "expected"), [("roc", "Detects"), ("lroc", "Localizes")])
def test_summary_with_rank_by_names_leader_of_that_area(tmp_path, rank_by, expected):
    summary = compute_summary(store_scores(tmp_path, rank_by)[0])
    assert f"{expected} is best" in summary.headline
    assert summary.arms.query("best")["system"].tolist() == [expected]


def test_own_scores_with_true_locations_have_lroc_area_equal_to_auc(tmp_path):
    table, expected = store_scores(tmp_path)
    scores, locations = table.scores.values[0], expected["true_location"][0]
    summary = compute_summary(add_external_scores(table, scores, "oracle", 0, locations))
    ideal, external = summary.arms.iloc[0], summary.arms.iloc[-1]
    assert external["lroc_auc"] == pytest.approx(ideal["auc"])
    assert summary.tables["lroc_rivals"]["difference"].item() == pytest.approx(
        ideal["auc"] - ideal["lroc_auc"]
    )
    with pytest.raises(InputError, match="from 0 to 2"):
        add_external_scores(table, scores, "oracle", 0, locations + 1)


def test_study_ranked_by_lroc_with_known_location_is_refused():
    with pytest.raises(InputError, match="two or more choices"):
        Study.from_dict(SETTINGS | {"signal": {}, "comparison": {"rank_by": "lroc"}})


def test_migration_of_released_store_leaves_localizations_null(format_1):
    rows = Store(DataDirectory(format_1 / "home")).database.execute(
        "SELECT scores, localizations FROM batches"
    )
    assert {(bool(scores), localizations) for scores, localizations in rows} == {(True, None)}
