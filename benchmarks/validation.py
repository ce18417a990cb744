"""Reproduce published results, and write the tables and figures of docs/validation.md.

The studies go through the ordinary store, so an interrupted run continues where it stopped.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks import validation_population
from benchmarks.database_presets import DATABASE_PROTOCOLS
from benchmarks.doc_tables import Row, format_interval, save_figure, write_table
from idealobs.dashboard.charts import standard_figures
from idealobs.dashboard.charts.figures.case import build_chain_figures
from idealobs.studies import Handle, Study, run
from idealobs.studies.summary import compute_summary
from idealobs.studies.summary.labels import get_display_name

GAUSSIAN_NOISE_STUDY = Path(__file__).parents[1] / "tests" / "data" / "studies" / "gaussian_noise.toml"

# Kupinski et al. (2003), and the database paper.
PUBLISHED_AUCS = {"A": 0.92, "B": 0.88, "C": 0.67}
PUBLISHED_SEED_SPREAD = 0.006
PUBLISHED_MOMENTS = {"E[L|H0]": 0.913, "E[L|H1] - Var[L|H0]": 1.03}
PUBLISHED_GAUSSIAN_NOISE_AUC = "0.799 ± 0.007"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.validation", description=__doc__)
    parser.add_argument("parts", nargs="*", help="names of the page's tables; all by default")
    parser.add_argument("--chain-pairs", type=int, default=2000, help="pairs for the database paper's chain")
    options = parser.parse_args()
    tables = {
        "lumpy": validate_lumpy_paper(),
        "gaussian-noise": validate_gaussian_noise(),
        "database": validate_database_paper(options.chain_pairs),
        "population": validation_population.validate_population(),
        "clinical-optimum": validation_population.validate_clinical_optimum(),
        "scatter-model": validation_population.validate_scatter_model(),
        "clinical-verdict": validation_population.validate_clinical_verdict(),
    }
    for part in options.parts or tables:
        write_table("validation.md", part, tables[part])


def validate_lumpy_paper() -> Iterator[Row]:
    observers = ["ideal", "background_known", "hotelling"]
    default_sampler = run_study_to_completion(
        Study.load("three_collimators").replace({"pairs": 2000, "observers": observers})
    )
    chain = Study.load("three_collimators_chain")
    corrected = run_study_to_completion(chain)
    printed = run_study_to_completion(chain.replace({"ideal.as_published": True, "ideal.repeats": 1}))
    save_figure(
        "roc-curves", "lumpy-roc", standard_figures(default_sampler.scores(), default_sampler.summary)
    )

    yield ["AUC", "pairs", *PUBLISHED_AUCS]
    yield ["**published**", "50", *map(str, PUBLISHED_AUCS.values())]
    for name, arms, observer in [
        ("the chain as printed", printed.results, "ideal"),
        ("the chain, corrected", corrected.results, "ideal"),
        (
            "default method, on the same images",
            compute_summary(default_sampler.scores().take_pairs(chain.pairs)).arms,
            "ideal",
        ),
        ("**default method**", default_sampler.results, "ideal"),
        ("background known", default_sampler.results, "background_known"),
        ("Hotelling", default_sampler.results, "hotelling"),
    ]:
        selected = arms[arms["observer"] == observer]
        yield [name, f"{selected['pairs'].iloc[0]:,}", *map(format_interval, selected.itertuples())]
    spread = [f"{sd:.3f}" for sd in corrected.summary.chain_seeds["auc_sd"]]
    yield [f"SD over five chain seeds (published: {PUBLISHED_SEED_SPREAD})", "50", *spread]
    yield [
        "RMS of log L, the corrected chain minus the default",
        "50",
        *format_rms_differences(corrected, default_sampler),
    ]


def validate_database_paper(chain_pairs: int) -> Iterator[Row]:
    chain = Study.load("cardiac_chain").replace({"pairs": chain_pairs})
    sizes = {
        "background.database_sizes": [10, 54, 300, 2000, 10_000],
        "background.protocols": DATABASE_PROTOCOLS,
    }
    exact = run_study_to_completion(chain.replace({"pairs": 2000, "ideal": {"method": "sum"}} | sizes))
    corrected, printed = (
        run_study_to_completion(chain),
        run_study_to_completion(chain.replace({"ideal.as_published": True})),
    )
    save_figure("auc-by-database-size", "database-size", standard_figures(exact.scores(), exact.summary))

    yield [
        "",
        "pairs",
        "AUC",
        *(f"`{name}`".replace("|", "\\|") for name in PUBLISHED_MOMENTS),
        "RMS of log L minus the sum",
        "within three standard errors",
        "flagged",
    ]
    yield ["**published**", "2,000", "", *map(str, PUBLISHED_MOMENTS.values()), "", "", ""]
    for name, summary, handle in [
        ("the chain as printed", printed.summary, printed),
        ("the chain, corrected", corrected.summary, corrected),
        *(
            [("the sum, on the same images", compute_summary(exact.scores().take_pairs(chain_pairs)), None)]
            if chain_pairs < 2000
            else []
        ),
        ("**the sum**", exact.summary, None),
    ]:
        (arm,) = summary.arms.query("protocol == 'pooled' and database_size == 10000").itertuples()
        checks = (
            summary.checks[summary.checks["arm"] == arm.arm].set_index("check").loc[list(PUBLISHED_MOMENTS)]
        )
        moments = [f"{check.value:.3g} ± {check.standard_error:.2g}" for check in checks.itertuples()]
        error = (
            [*format_rms_differences(handle, exact), format_fraction_within(3, handle, exact)]
            if handle
            else ["", ""]
        )
        yield [
            name,
            f"{summary.pairs:,}",
            format_interval(arm),
            *moments,
            *error,
            f"{arm.flagged / (2 * summary.pairs):.1%}",
        ]
    write_table("validation.md", "blocks", validate_block_estimates(corrected))


def validate_block_estimates(chain: Handle) -> Iterator[Row]:
    yield ["case", "skewness of log L over blocks", "excess kurtosis"]
    for case in range(4):
        inspection = chain.inspect(0, case)
        inspection.finished.result()
        values = inspection.latest.blocks
        yield [str(case), f"{stats.skew(values):.2f}", f"{stats.kurtosis(values):.2f}"]
        if case == 0:
            save_figure(
                "block-estimates",
                "blocks",
                build_chain_figures(inspection.latest, {"system": "LEHR"}, ["LEHR"]),
            )


def validate_gaussian_noise() -> Iterator[Row]:
    handle = run_study_to_completion(Study.load(GAUSSIAN_NOISE_STUDY).replace({"pairs": 2000}))
    yield ["", "AUC"]
    yield ["**an independent MCMC**", PUBLISHED_GAUSSIAN_NOISE_AUC]
    for arm in handle.results.itertuples():
        yield [get_display_name(arm.observer), format_interval(arm)]


def run_study_to_completion(study: Study) -> Handle:
    print(f"{study.name}, {study.pairs:,} pairs", flush=True)
    return run(study)


def compute_differences(chain: Handle, reference: Handle) -> np.ndarray:
    """For each system, between the ideal observers' scores of the cases that both studies have."""

    def get_scores(handle: Handle) -> np.ndarray:
        arms = handle.results.query("observer == 'ideal' and protocol not in ['held_out', 'matched']")
        return (
            handle.scores().take_pairs(chain.summary.pairs).scores.values[arms.groupby("point")["arm"].last()]
        )

    return get_scores(chain) - get_scores(reference)


def format_rms_differences(chain: Handle, reference: Handle) -> list[str]:
    return [f"{rms:.2f}" for rms in np.sqrt(np.mean(compute_differences(chain, reference) ** 2, axis=1))]


def format_fraction_within(errors: float, chain: Handle, exact: Handle) -> str:
    """For a chain of one arm."""
    return (
        f"{np.mean(np.abs(compute_differences(chain, exact)) <= errors * chain.scores().scores.errors):.0%}"
    )


if __name__ == "__main__":
    main()
