"""Latencies of the command line and the Python API, from a cold start and a warm one.

Anatomical presets run with the database protocols alone, except in `measure_population_commands`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.database_presets import load_database_preset
from benchmarks.harness import Measurement, measure_seconds
from idealobs.dashboard.export import report_html, study_archive
from idealobs.studies import list_studies, run, score, simulate
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store

COMMAND = str(Path(sys.executable).with_name("idealobs"))
OTHER_OBSERVERS = ["background_known", "hotelling", "channelized_hotelling", "non_prewhitening"]


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.dict(os.environ, IDEALOBS_HOME=f"{directory}/home"),
    ):
        if not quick:
            yield from measure_compilation(Path(directory))
        yield from measure_startup()
        yield from measure_population_commands()
        yield from measure_commands(Path(directory), quick)
        yield from measure_python_api(quick)


def run_command(*arguments: object) -> float:
    command = [COMMAND, *map(str, arguments)]
    return measure_seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def measure_compilation(directory: Path) -> Iterator[Measurement]:
    small = load_database_preset("cardiac").replace(
        {"background.anatomies": 3000, "background.database_sizes": None}
    )
    (directory / "small.toml").write_text(small.to_toml())
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(directory / "kernels")):
        for kind, study in ("lumpy", "three_collimators"), ("anatomical", directory / "small.toml"):
            yield Measurement(
                f"the first-ever {kind} run, of 2 pairs", run_command("run", study, "--pairs", 2), "s"
            )


def measure_startup() -> Iterator[Measurement]:
    yield Measurement("`idealobs --help`", run_command("--help"), "s")
    start = time.perf_counter()
    serve = [COMMAND, "serve", "--port", "0", "--no-browser"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        next(line for line in server.stdout if line.startswith("http"))
        yield Measurement("`idealobs serve`, until it listens", time.perf_counter() - start, "s")
        server.terminate()


def measure_first_estimate(study: object) -> float:
    store, start = Store(DataDirectory()), time.perf_counter()
    initial_count = len(store.list_study_records())
    with subprocess.Popen([COMMAND, "run", str(study), "--fresh"], stderr=subprocess.DEVNULL) as process:
        while len(records := store.list_study_records()) == initial_count or not records[0].pairs_done:
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        process.terminate()
    return seconds


def measure_population_commands() -> Iterator[Measurement]:
    """Each command starts with an empty cache of arrays."""
    study_file = Path(__file__).parents[1] / "tests" / "data" / "studies" / "population_volume.toml"
    commands = {
        "`forecast` of six collimators": partial(run_command, "forecast", study_file),
        "`run` of that study, until the first estimate": partial(measure_first_estimate, study_file),
        "`forecast clinical_mps`": partial(run_command, "forecast", "clinical_mps"),
    }
    for label, measure in commands.items():
        with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, IDEALOBS_HOME=directory):
            yield Measurement(label, measure(), "s")


def measure_commands(directory: Path, quick: bool) -> Iterator[Measurement]:
    pairs = ["--pairs", 100] if quick else []
    for preset in "three_collimators", "cardiac", "fwhm_sweep":
        study_file = directory / f"{preset}.toml"
        study_file.write_text(load_database_preset(preset).to_toml())
        yield Measurement(f"`run {preset}`, from an empty cache", run_command("run", study_file, *pairs), "s")
        study_id = list_studies()["id"][0]
        yield Measurement("the same again, from the store", run_command("run", study_file, *pairs), "s")
        yield Measurement("its `export`", run_command("export", study_id, directory / f"{preset}.zip"), "s")
        yield Measurement("its `report`", run_command("report", study_id, directory / f"{preset}.html"), "s")
        yield Measurement("`run --fresh`, until the first estimate", measure_first_estimate(study_file), "s")
    for preset, system, counts in ("three_collimators", "A", (12, 120)), ("cardiac", "LEHR", (24, 2400)):
        for images in counts:
            np.save(
                directory / "images.npy", simulate(load_database_preset(preset), system, range(images)).images
            )
            seconds = run_command(
                "score", directory / f"{preset}.toml", directory / "images.npy", "--system", system
            )
            yield Measurement(f"`score {preset}`, {images:,} images", seconds, "s")
    for cases in 100, 1_000_000:
        truth = np.arange(cases) % 2
        scores = pd.DataFrame({"truth": truth, "score": np.random.default_rng(1).normal(truth)})
        scores.to_csv(directory / "scores.csv", index=False)
        yield Measurement(f"`roc`, {cases:,} scores", run_command("roc", directory / "scores.csv"), "s")


def measure_python_api(quick: bool) -> Iterator[Measurement]:
    """With the workers ready, as they are from a notebook's second call on."""
    for preset, system in ("three_collimators", "A"), ("cardiac", "LEHR"):
        study = load_database_preset(preset)
        run(study, pairs=20, fresh=True)
        yield Measurement(
            f"Python: `run` of {preset}, 20 pairs",
            measure_seconds(partial(run, study, pairs=20, fresh=True)),
            "s",
        )
        images = simulate(study, system, range(12)).images
        yield Measurement("`score` of 12 images", measure_seconds(partial(score, study, images, system)), "s")
        yield Measurement(
            "`simulate` of 5,000 cases", measure_seconds(partial(simulate, study, system, range(5000))), "s"
        )
        for observer in OTHER_OBSERVERS:
            single_observer_study = study.replace({"observers": [observer], "pairs": 200 if quick else 2000})
            yield Measurement(
                f"`run` of {observer} alone, {single_observer_study.pairs:,} pairs",
                measure_seconds(partial(run, single_observer_study)),
                "s",
            )
    large = run(
        load_database_preset("cardiac").replace(
            {"observers": OTHER_OBSERVERS, "pairs": 2000 if quick else 20_000}
        )
    )
    yield Measurement(
        f"Python: the archive of 12 arms by {large.summary.pairs:,} pairs",
        measure_seconds(lambda: study_archive(large)),
        "s",
    )
    yield Measurement("its report", measure_seconds(lambda: report_html(large)), "s")
