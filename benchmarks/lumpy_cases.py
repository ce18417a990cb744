"""The lumpy models that the benchmarks use, and the baseline: the published chain in C."""

import ctypes
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import logsumexp

from benchmarks.harness import compile_baseline
from idealobs.engine.lumpy.hamiltonian import HamiltonianSampler
from idealobs.engine.scores import Score, run_to_completion
from idealobs.studies.models.lumpy.model import LumpyModel
from idealobs.studies.spec.study import Study
from idealobs.studies.store.array_store import ArrayStore


def build_model(system: str, overrides: dict | None = None) -> LumpyModel:
    """Build published `system` "A", "B" or "C", with `overrides` applied to the study's keys."""
    overrides = overrides or {}
    audit_overrides = {} if overrides.get("ideal.method") == "metropolis" else {"ideal.audit_every": 0}
    study = Study.load("three_collimators").replace(audit_overrides | overrides)
    (point,) = (point for point in study.points if point.system == system)
    return LumpyModel(point.study, ArrayStore(Path(tempfile.gettempdir(), "idealobs-unused")))


def estimate_baseline_log_ratio(
    model: LumpyModel, image: np.ndarray, true_centres: np.ndarray, seed: int
) -> float:
    """Return the C chain's log L for `image`, from `true_centres` and with the study's iteration counts."""
    ideal, (peak, width) = model.study.ideal, model.imaging.lump
    signal = model.imaging.render_signal()
    centres = true_centres.copy()
    trace = np.empty(ideal.burn_in + ideal.iterations)
    compile_baseline("lumpy_metropolis").run_chain(
        *(array.ctypes for array in (image, signal, centres)),
        len(centres),
        *map(ctypes.c_double, (peak, width**2, ideal.step * model.study.background.width)),
        trace.size,
        ctypes.c_long(seed),
        trace.ctypes,
    )
    return float(logsumexp(trace[ideal.burn_in :]) - np.log(ideal.iterations))


def score_from_true_centres(
    model: LumpyModel,
    image: np.ndarray,
    true_centres: np.ndarray,
    rng: np.random.Generator,
    target_error: float,
) -> Score:
    """Score `image` with the default sampler initialised at `true_centres`, as in the audit."""
    sampler = HamiltonianSampler(
        model.imaging,
        image,
        rng,
        target_error=target_error,
        step_budget=model.study.ideal.budget,
        start_centres=true_centres,
    )
    return run_to_completion(sampler.score_image())
