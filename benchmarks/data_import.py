"""Importing a database of full sinograms, and the memory that a study of it takes."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from os import environ
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import Measurement, measure_seconds
from idealobs.studies import InputError, Study
from idealobs.studies.file_access import FileAccess
from idealobs.studies.models.anatomy.imported import resolve_imports
from idealobs.studies.store.array_store import ArrayStore

IMAGE_SHAPE = (60, 64, 64)
STUDY = """
pairs = {pairs}
background.kind = "anatomy"
acquisition.counts = 1e6
systems = [{{ name = "sinograms", projections = "{file}" }}]
"""


def write_database(path: Path, anatomy_count: int, image_shape: tuple[int, ...]) -> int:
    """Save organs that are Gaussians of random position and width; return the database size in bytes."""
    rng = np.random.default_rng(1)
    views, rows, bins = (np.linspace(-1, 1, length, dtype=np.float32) for length in image_shape)

    def project_gaussians(width: float, radius: float, height: float) -> np.ndarray:
        w, r, h = np.float32([[width], [radius], [height]]) * rng.uniform(0.9, 1.1, (3, anatomy_count))
        across = (bins - r[:, None, None] * np.sin(np.pi * views)[:, None]) / w[:, None, None]
        along = (rows - h[:, None]) / w[:, None]
        return np.einsum("avb,ar->avrb", *(np.exp(-(x**2)).astype(np.float32) for x in (across, along)))

    database = {
        "body": project_gaussians(0.7, 0, 0),
        "lung": project_gaussians(0.3, -0.3, 0.3),
        "liver": project_gaussians(0.3, -0.2, -0.5),
    }
    database["defect"] = project_gaussians(0.06, 0.3, 0.1)
    database["heart"] = database["defect"] + project_gaussians(0.15, 0.2, 0.1)
    np.savez(path, **database)
    return sum(array.nbytes for array in database.values())


def measure_peak_bytes(command: list[str], home: Path) -> tuple[int, int]:
    """Return the peak resident memory, including mapped files, of a command and of its largest worker."""
    process = psutil.Popen(command, env=environ | {"IDEALOBS_HOME": str(home)}, stdout=subprocess.DEVNULL)
    parent_bytes = worker = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            parent_bytes = max(parent_bytes, process.memory_info().rss)
            worker = max([worker, *(child.memory_info().rss for child in process.children())])
        time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return parent_bytes, worker


def measure_import_seconds(directory: Path, file: str) -> float:
    study = Study.from_toml(STUDY.format(pairs=2, file=file), directory)
    return measure_seconds(lambda: resolve_imports(study, ArrayStore(directory / "arrays"), FileAccess()))


def measure_rejection_seconds(directory: Path) -> float:
    """Time the rejection of a file of a few kilobytes that declares five terabytes."""
    import h5py

    with h5py.File(directory / "huge.h5", "w") as file:
        for name in ("heart", "lung", "liver", "body", "defect"):
            file.create_dataset(name, (1_000_000, *IMAGE_SHAPE), "f4", compression="gzip")
    start = time.perf_counter()
    with suppress(InputError):
        measure_import_seconds(directory, "huge.h5")
        raise AssertionError("the archive was not refused")
    return time.perf_counter() - start


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        size = write_database(directory / "sinograms.npz", 54, IMAGE_SHAPE)
        yield Measurement(
            f"import 54 sinograms ({size / 1e6:.0f} MB)",
            measure_import_seconds(directory, "sinograms.npz"),
            "s",
        )
        (study := directory / "study.toml").write_text(
            STUDY.format(pairs=20 if quick else 200, file="sinograms.npz")
        )
        run = [sys.executable, "-c", "from idealobs.dashboard.cli import main; main()", "run", str(study)]
        parent_bytes, worker = measure_peak_bytes([*run, "--workers", "1"], directory / "home")
        yield Measurement("peak memory of the importing process", parent_bytes / size, "x the database")
        yield Measurement("peak memory of a worker", worker / size, "x the database")
        yield Measurement(
            "refuse an archive that exceeds the limit", measure_rejection_seconds(directory), "s"
        )
        if not quick:
            size = write_database(directory / "many.npz", 100_000, (2, 3, 64))
            yield Measurement(
                f"import 100,000 anatomies ({size / 1e6:.0f} MB)",
                measure_import_seconds(directory, "many.npz"),
                "s",
            )
