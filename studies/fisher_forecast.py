"""The Fisher forecast of a study: an approximation of the ideal observer that scores no image."""

import asyncio
from collections.abc import Sequence
from math import comb, nan, sqrt
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from idealobs.engine.array_types import Float64Array
from idealobs.engine.roc.auc import ALPHA
from idealobs.studies.errors import InputError
from idealobs.studies.execution.executor import Executor
from idealobs.studies.execution.interactive_tasks import open_task_queue
from idealobs.studies.execution.plan import Plan
from idealobs.studies.grouping import group_by
from idealobs.studies.limits import MAX_PATIENT_COUNT
from idealobs.studies.models.base import FisherTerms
from idealobs.studies.models.registry import get_model_class
from idealobs.studies.spec.formatting import get_swept_units
from idealobs.studies.spec.roles import classify_swept_keys
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import ArrayStore
from idealobs.studies.summary.labels import Row, format_settings
from idealobs.studies.summary.verdict import NEAR_HALF, NEAR_ONE

APPROXIMATION_NOTE = (
    "This forecast is an approximation: it linearizes each patient's image in the sizes and uptakes. "
    "The 95% intervals and the ranks, by mean detectability, allow only for the sampling of patients."
)


def list_fisher_terms(study: Study, arrays: ArrayStore, patient_count: int) -> Sequence[FisherTerms]:
    """Return the artifacts of each point's forecast. Raises `InputError` if the model has no forecast."""
    if not 2 <= patient_count <= MAX_PATIENT_COUNT:
        raise InputError(f"patients must be from 2 to {MAX_PATIENT_COUNT:,}, got {patient_count}.")
    points = [point.study for point in study.points]
    return get_model_class(study.kind).list_fisher_terms(points, arrays, patient_count)


async def compute_forecast(
    executor: Executor, owner: str, study: Study, arrays: ArrayStore, patient_count: int
) -> pd.DataFrame:
    """Build the missing Fisher terms on `executor`, and return the table that `api.forecast` describes."""
    terms = await asyncio.to_thread(list_fisher_terms, study, arrays, patient_count)
    plan = await asyncio.to_thread(Plan, study, arrays)
    shards = [shard for point_terms in terms for shard in point_terms.shards]
    async with open_task_queue(executor, owner, plan.scorers[0], "forecast", lambda: shards):
        return await asyncio.to_thread(_build_table, plan, terms)


def _build_table(plan: Plan, terms: Sequence[FisherTerms]) -> pd.DataFrame:
    from idealobs.engine.parametric.forecast import Forecast  # Importing numba would slow the server.

    target_auc, rows, detectabilities = plan.study.comparison.target_auc, [], []
    for point, (shards, row_index, severity) in zip(plan.study.points, terms, strict=True):
        stacked = np.concatenate([shard.load_arrays(plan.arrays)["terms"][row_index] for shard in shards])
        forecast, critical = Forecast(stacked, 1 / severity), stdtrit(len(stacked) - 1, 1 - ALPHA / 2)
        estimates = {
            "auc": forecast.estimate_auc(),
            "detectability": forecast.estimate_detectability(),
            "dose_factor_for_target": forecast.find_dose_factor(target_auc) or (nan, nan),
            "severity_for_target": severity * np.array(forecast.find_signal_factor(target_auc) or (nan, nan)),
        }
        row: dict[str, Any] = {"system": point.system, **point.swept}
        for name, (value, error) in estimates.items():
            low, high = _compute_interval(value, critical * error, is_probability=name == "auc")
            row |= {name: value, f"{name}_error": error, f"{name}_low": low, f"{name}_high": high}
        rows.append(row)
        detectabilities.append(forecast.compute_detectabilities().mean(axis=1))
    return pd.DataFrame(rows).assign(**_rank_points(plan.study, np.array(detectabilities)))


def _compute_interval(value: float, half_width: float, is_probability: bool) -> Float64Array:
    """Return limits that are symmetric on the logit scale for a probability, and else on the log scale."""
    sides = np.array([-half_width, half_width])
    with np.errstate(all="ignore"):
        if is_probability:
            return np.where(value < 1, expit(logit(value) + sides / (value * (1 - value))), 1.0)
        return np.asarray(value * np.exp(sides / value))


def _rank_points(study: Study, detectabilities: Float64Array) -> dict[str, Any]:
    """Return the columns `rank` and `tied`, from `detectabilities` of shape (point_count, patient_count)."""
    points, keys, patient_count = study.points, classify_swept_keys(study).condition, detectabilities.shape[1]
    ranks, is_tied = np.ones(len(points), np.int64), np.ones(len(points), np.bool_)
    for group in group_by(
        range(len(points)), lambda index: tuple(points[index].swept[key] for key in keys)
    ).values():
        order = sorted(group, key=lambda index: -detectabilities[index].mean())
        gaps = detectabilities[order[0]] - detectabilities[order[1:]]
        critical = stdtrit(patient_count - 1, 1 - ALPHA / 2 / max(comb(len(order), 2), 1))
        ranks[order] = 1 + np.arange(len(order))
        is_tied[order[1:]] = gaps.mean(axis=1) <= critical * gaps.std(axis=1, ddof=1) / sqrt(patient_count)
    return {"rank": ranks, "tied": is_tied}


def list_forecast_warnings(study: Study, table: pd.DataFrame) -> list[str]:
    """Return sentences on the conditions of the forecast `table` that are too easy or too hard to rank."""
    target_auc, keys, warnings = study.comparison.target_auc, classify_swept_keys(study).condition, []
    units = get_swept_units(study)
    conditions = group_by(table.to_dict("records"), lambda row: format_settings(row, keys, units))
    leaders = {condition: max(rows, key=itemgetter("auc")) for condition, rows in conditions.items()}
    for difficulty, sign, limit in (("easy", 1, NEAR_ONE), ("hard", -1, NEAR_HALF)):
        if failing := {name: row for name, row in leaders.items() if sign * (row["auc"] - limit) > 0}:
            condition, nearest = min(failing.items(), key=lambda item: sign * item[1]["auc"])
            scope = f" at {condition}" * bool(keys) + f" and {len(failing) - 1} more" * (len(failing) > 1)
            warnings.append(
                f"The task is too {difficulty} to rank designs by AUC{scope}: the best forecast is "
                f"{nearest['auc']:.3f}.{_describe_remedy(nearest, target_auc)}"
            )
    if table[["dose_factor_for_target", "severity_for_target"]].isna().any(axis=None):
        warnings.append(f"An empty cell means that no dose, or no severity up to 1, reaches {target_auc:g}.")
    return warnings


def _describe_remedy(row: Row, target_auc: float) -> str:
    dose_factor, severity = row["dose_factor_for_target"], row["severity_for_target"]
    if not np.isfinite(dose_factor):
        return ""
    alternative = f", as would a severity of {severity:.2g}" if np.isfinite(severity) else ""
    return f" A dose factor of {dose_factor:.2g} would give {target_auc:g}{alternative}."
