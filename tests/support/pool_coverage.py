"""How often intervals cover the mean over seeds, when every seed draws its own pool of anatomies.

Pools are drawn from one large set of projected slices, so that nothing is projected twice.
"""

from itertools import combinations
from pathlib import Path

import numpy as np

from idealobs.engine.database.moments import compute_database_moments
from idealobs.engine.database.protocols import HELD_OUT, MATCHED, POOLED, DatabaseSelection
from idealobs.engine.observers.linear import (
    get_non_prewhitening_template,
    solve_channelized_hotelling_template,
    solve_hotelling_template,
)
from idealobs.engine.roc.auc import Placements, auc
from idealobs.engine.roc.paired import compute_differences
from idealobs.engine.scores import run_to_completion
from idealobs.studies import Study
from idealobs.studies.models.anatomy import patients
from idealobs.studies.models.anatomy.model import AnatomyModel
from idealobs.studies.models.anatomy.observers.database_sum import DatabaseSumObserver
from idealobs.studies.observers.background_known import BackgroundKnownObserver
from idealobs.studies.store.array_store import ArrayStore
from idealobs.studies.summary.auc_estimates import SHARED_POOL_FACTOR, compute_placements

_SETTINGS = {
    "background.database_sizes": [1],
    "acquisition.views": 3,
    "acquisition.bins": 32,
    "acquisition.bin_width_mm": 16,
    "acquisition.counts": 20_000,
}
_LINEAR = ("hotelling", "channelized_hotelling", "non_prewhitening")
ARMS = (
    *(f"{protocol}, {size}" for size in ("whole pool", "10") for protocol in (HELD_OUT, MATCHED)),
    "pooled, 10",
    "background_known",
    *_LINEAR,
    *(f"{observer}, cross-fitted" for observer in _LINEAR),
)
"""At the whole pool, `pooled` equals `matched`."""
POOL_FACTORS = np.where(
    [arm.startswith((HELD_OUT, POOLED)) or arm.endswith("cross-fitted") for arm in ARMS],
    SHARED_POOL_FACTOR,
    1,
)


def _solve_templates(model, moments):
    channelized = solve_channelized_hotelling_template(moments, model.build_channels(moments))
    templates = np.reshape(
        [solve_hotelling_template(moments), channelized, get_non_prewhitening_template(moments)], (3, -1)
    )
    return templates, templates @ moments.mean.reshape(-1, 1)


def score_pool(
    model: AnatomyModel, trained_templates, pool_size: int, pair_count: int, seed: int
) -> Placements:
    """Return the placements of `ARMS` for one random pool of `pool_size` of the model's anatomies."""
    population, cases = model.database, range(2 * pair_count * seed, 2 * pair_count * (seed + 1))
    members = np.random.default_rng([pool_size, seed]).choice(
        len(population.weights), pool_size, replace=False
    )
    database = population._replace(
        projections=tuple(source[members] for source in population.projections),
        totals=population.totals[members],
        weights=np.full(pool_size, 1 / pool_size),
    )
    simulated = model._simulate_from_databases([database], cases)
    images = simulated.images.reshape(len(cases), -1)
    anatomy_indices = np.array([patient.anatomy for patient in simulated.truths])
    selections = [
        DatabaseSelection(protocol, database_size)
        for database_size in (pool_size, 10)
        for protocol in (HELD_OUT, MATCHED)
    ]
    # The subspace index of the whole pool does not apply to this subset.
    subset_model = AnatomyModel(model.study.replace({"seed": seed}), model.arrays)
    subset_model.databases = [database]
    observer = DatabaseSumObserver(subset_model)
    observer._index_builders = []
    ideal = run_to_completion(
        observer._score_choices([*selections, DatabaseSelection(POOLED, 10)], cases, anatomy_indices, images)
    ).values
    cross_fitted, folds = np.empty((3, len(cases))), patients.assign_folds(database.weights)[anatomy_indices]
    for fold in np.unique(folds):
        training = database._replace(weights=patients.get_training_weights(database.weights, fold))
        templates, offsets = _solve_templates(model, compute_database_moments(training, model.image_shape))
        cross_fitted[:, folds == fold] = templates @ images[folds == fold].T - offsets
    values = np.vstack(
        [
            ideal,
            BackgroundKnownObserver(model).compute_scores(simulated),
            trained_templates @ images.T,
            cross_fitted,
        ]
    )
    by_class = np.r_[anatomy_indices[0::2], anatomy_indices[1::2]][None]
    return compute_placements(values)._replace(patients=by_class, pool_factors=POOL_FACTORS)


def measure_coverage(replicates: list[Placements]) -> tuple[np.ndarray, np.ndarray]:
    """Return the coverage of each arm's AUC, and of the difference of any two arms that can share a study."""
    # A study's linear observers are either all trained on separate torsos or all cross-fitted.
    arm_pairs = [
        (first, second)
        for first, second in combinations(range(len(ARMS)), 2)
        if not (ARMS[first] in _LINEAR and ARMS[second].endswith("cross-fitted"))
    ]
    first, second = zip(*arm_pairs, strict=True)
    areas = np.array([auc(placement_values) for placement_values in replicates]).transpose(1, 0, 2)
    differences_by_seed = np.array(
        [
            [row[:4] for row in compute_differences(placement_values, first, second, 1)]
            for placement_values in replicates
        ]
    )
    area_coverage, difference_coverage = (
        np.mean((low <= value.mean(axis=0)) & (value.mean(axis=0) <= high), axis=0)
        for value, _, low, high in (areas, differences_by_seed.transpose(2, 0, 1))
    )
    return area_coverage, difference_coverage


def score_pools(
    pool_size: int, pair_count: int, seed_count: int, directory: str, population_size: int = 6000
) -> list[Placements]:
    """Run `score_pool` for each seed, from `population` torsos that are cached in `directory`."""
    study = Study.load("cardiac").replace(_SETTINGS | {"background.anatomies": population_size})
    model = AnatomyModel(study.points[0].study, ArrayStore(Path(directory)))
    trained_templates, _ = _solve_templates(model, model.compute_moments())
    return [score_pool(model, trained_templates, pool_size, pair_count, seed) for seed in range(seed_count)]
