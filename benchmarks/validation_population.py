"""The tables of docs/validation.md that come from the population observer and its forecast."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.doc_tables import Row, format_interval, save_figure
from idealobs.dashboard.charts import standard_figures
from idealobs.studies import Study, forecast, run
from idealobs.studies.summary.auc_estimates import compute_paired_differences, compute_placements
from idealobs.studies.summary.checks import INTERCEPT, SLOPE

_FWHM, _WINDOW = "systems.collimator.fwhm_mm", "acquisition.energy_window_percent"
_FAMILY = [{"name": "Family", "collimator": {"fwhm_mm": 8, "hole_length_mm": 25}}]
_LEHR = [{"name": "LEHR", "collimator": "siemens-lehr"}]
_FWHMS_MM, _WINDOWS_PERCENT = [6, 7, 8, 10, 13, 16, 20], [10, 15, 20, 30, 40]
_CLINICAL_PATIENT_COUNT = 8
_SCATTER_MODELS = {"scatter modelled": True, "scatter not modelled": False}
_EFFECTS = {
    "no effect": {},
    "+ scatter": {"acquisition.scatter": True},
    "+ heart position": {"background.heart_position": {}},
    "+ heartbeat": {"background.heartbeat_fwhm_mm": 8},
    "+ gallbladder and gut": {"background.digestive_organs": True},
    "+ uptake variation": {"background.uptake_variation": {}},
}


def validate_population() -> Iterator[Row]:
    """Compare the population observer with its forecast and with both bounds."""
    changes = {
        "pairs": 300,
        "signal.severity": 0.25,
        "background.anatomies": 1000,
        "background.protocols": ["population", "held_out", "matched"],
        "background.fixed_subsets": 0,
    }
    study = Study.load("fwhm_sweep").replace(changes)
    handle, predicted = run(study), forecast(study, patients=200)
    save_figure("auc-by-design", "fwhm", standard_figures(handle.scores(), handle.summary))
    arms = handle.results.query("database_size.isna() or database_size == 1000")
    population, held_out, matched = (
        arms[arms["protocol"] == protocol] for protocol in changes["background.protocols"]
    )
    yield ["FWHM (mm)", *(f"{fwhm_mm:g}" for fwhm_mm in population[_FWHM])]
    yield ["**population observer**", *map(format_interval, population.itertuples())]
    yield ["its sharper AUC", *_format_values(population["sharper_auc"])]
    yield ["its verdict", *population["verdict"]]
    yield ["forecast from 200 patients", *_format_values(predicted["auc"])]
    yield ["`held_out`", *_format_values(held_out["auc"])]
    yield ["`matched`", *_format_values(matched["auc"])]


def validate_clinical_optimum() -> Iterator[Row]:
    """Forecast the best FWHM and window of `clinical_mps`, with one more effect in each row."""
    clinical = Study.load("clinical_mps")
    study = clinical.replace(
        {"background": {"kind": "anatomy"}, "acquisition.scatter": False, "acquisition.views": 30}
    )
    yield ["", "best FWHM (mm)", "its detectability", "best window (%)", "detectability at 10% over the best"]
    for label, changes in _EFFECTS.items():
        study = study.replace(changes)
        table = _forecast_sweep(study.replace({"systems": _FAMILY}), _FWHM, _FWHMS_MM)
        row = [label, _format_leaders(table, _FWHM), f"{table['detectability'].max():.1f}"]
        if study.acquisition.scatter:
            table = _forecast_sweep(study.replace({"systems": _LEHR}), _WINDOW, _WINDOWS_PERCENT)
            row += [
                _format_leaders(table, _WINDOW),
                f"{table.detectability[0] / table.detectability.max():.2f}",
            ]
        yield [*row, "", ""][:5]


def validate_scatter_model() -> Iterator[Row]:
    """Rank the windows with and without scatter in the observer's model, on one pool of anatomies."""
    changes = {"pairs": 4000, "background.anatomies": 54, "background.protocols": ["pooled"]}
    study = Study.load("energy_window_sweep").replace(changes)
    yield ["window (%)", *map(str, study.sweep[_WINDOW]), "best"]
    for label, is_modelled in _SCATTER_MODELS.items():
        ranking = run(study.replace({"ideal.model_scatter": is_modelled})).summary.ranking.sort_values(
            _WINDOW
        )
        yield [label, *_format_values(ranking["auc"]), _format_leaders(ranking, _WINDOW)]


def validate_clinical_verdict() -> Iterator[Row]:
    """Check the population observer's identities with every effect on."""
    changes = {key: value for effect in _EFFECTS.values() for key, value in effect.items()}
    study = Study.load("energy_window_sweep").replace(
        changes | {"pairs": 100, "signal.severity": 0.3, "sweep": {}}
    )
    handles = {
        label: run(study.replace({"ideal.model_scatter": is_modelled}))
        for label, is_modelled in _SCATTER_MODELS.items()
    }
    yield ["", "AUC", "flagged", "calibration slope", "calibration intercept", "verdict"]
    for label, handle in handles.items():
        (arm,) = handle.results.itertuples()
        checks = handle.summary.checks.set_index("check").filter([SLOPE, INTERCEPT], axis=0)
        calibration = [f"{row.value:.2f} ± {row.standard_error:.2f}" for row in checks.itertuples()] or [
            "",
            "",
        ]
        yield [label, format_interval(arm), f"{arm.flagged / (2 * arm.pairs):.1%}", *calibration, arm.verdict]
    scores = np.array([handle.scores().scores.values[0] for handle in handles.values()])
    (gap,) = compute_paired_differences(compute_placements(scores), [0], [1], 1)
    yield ["their paired difference", f"{gap.difference:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})", *[""] * 4]


def _forecast_sweep(study: Study, key: str, values: list[int]) -> pd.DataFrame:
    return forecast(study.replace({"sweep": {key: values}}), patients=_CLINICAL_PATIENT_COUNT)


def _format_values(values: pd.Series) -> list[str]:
    return [f"{value:.3f}" for value in values]


def _format_leaders(ranking: pd.DataFrame, key: str) -> str:
    """Format the leader's value of `key`, then those of the designs that are tied with it."""
    (leader,), tied = ranking.query("rank == 1")[key], ranking.query("rank > 1 and tied")[key]
    return f"**{leader:g}**" + (f" (tied: {', '.join(f'{value:g}' for value in tied)})" if len(tied) else "")
