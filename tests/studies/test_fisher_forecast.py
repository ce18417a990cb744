"""The forecast of a study, on a cluster."""

import numpy as np
import pandas as pd
import pytest

from idealobs.studies import InputError, Study
from idealobs.studies.fisher_forecast import list_forecast_warnings
from tests.support.study_factories import make_imported_study, make_lumpy_study

STUDY = Study.from_dict(
    {
        "background": {"kind": "anatomy"},
        "acquisition": {"geometry": "slice", "activity_mbq": 500, "seconds": 20},
        "comparison": {"target_auc": 0.8},
        "systems": [{"name": name, "collimator": f"siemens-{name}"} for name in ("lehr", "lehs")],
    }
)


@pytest.fixture(scope="module")
def table(workspace):
    return workspace.start_forecast(STUDY, 6).result()


@pytest.mark.parametrize(
    ("key", "column", "scale"),
    [("acquisition.seconds", "dose_factor_for_target", 20), ("signal.severity", "severity_for_target", 1)],
)
def test_forecast_at_reported_dose_or_severity_reaches_target_auc(workspace, table, key, column, scale):
    changed = workspace.start_forecast(STUDY.replace({key: scale * float(table[column][1])}), 6).result()
    assert abs(table.auc[1] - 0.8) > 0.02
    assert changed.auc[1] == pytest.approx(0.8, abs=1e-3)


def test_forecast_ranks_by_detectability_and_has_intervals(table):
    assert table.sort_values("detectability", ascending=False)["rank"].tolist() == [1, 2]
    assert table["tied"].tolist() == (table["rank"] == 1).tolist()
    for name in ("auc", "detectability", "dose_factor_for_target"):
        assert (table[f"{name}_low"] < table[name]).all()
        assert (table[name] < table[f"{name}_high"]).all()


def test_forecast_swept_study_has_one_row_for_each_point(workspace, table):
    swept = workspace.start_forecast(STUDY.replace({"sweep": {"signal.severity": [0.1, 0.25]}}), 6).result()
    assert list(swept)[:4] == ["system", "signal.severity", "auc", "auc_error"]
    assert swept.auc[1::2].tolist() == pytest.approx(table.auc.tolist())
    assert (swept.auc[::2].to_numpy() < table.auc).all()


@pytest.mark.parametrize(
    ("study", "patient_count", "expected"),
    [
        (make_lumpy_study(), 6, "needs generated torsos"),
        (make_imported_study(), 6, "imported anatomies have no parameters"),
        (Study.load("population_prior"), 6, "assumes another population"),
        (Study.load("defect_localization"), 6, "needs a known signal"),
        (STUDY, 1, "patients must be from 2"),
    ],
)
def test_forecast_unsupported_study_raises(workspace, study, patient_count, expected):
    with pytest.raises(InputError, match=expected):
        workspace.start_forecast(study, patient_count).result()


@pytest.mark.parametrize(("auc", "expected"), [(0.99, ["too easy"]), (0.52, ["too hard"]), (0.8, [])])
def test_forecast_warnings_best_auc_near_a_limit_names_the_difficulty(auc, expected):
    table = pd.DataFrame({"auc": [0.51, auc], "dose_factor_for_target": 3.0, "severity_for_target": 0.4})
    warnings = list_forecast_warnings(STUDY, table)
    assert [" ".join(warning.split()[3:5]) for warning in warnings] == expected
    assert "no severity" in list_forecast_warnings(STUDY, table.assign(severity_for_target=np.nan))[-1]


def test_forecast_warnings_dose_sweep_names_each_extreme_condition():
    seconds = [1, 20, 400, 800]
    table = pd.DataFrame({"acquisition.seconds": seconds, "auc": [0.52, 0.8, 0.99, 0.999]})
    study = STUDY.replace({"sweep": {"acquisition.seconds": seconds}})
    easy, hard = list_forecast_warnings(
        study, table.assign(dose_factor_for_target=3, severity_for_target=0.4)
    )
    assert "too easy to rank designs by AUC at seconds 400 s and 1 more: the best forecast is 0.990" in easy
    assert "too hard to rank designs by AUC at seconds 1 s: " in hard
