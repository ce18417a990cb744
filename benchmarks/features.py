"""Wall time of each feature through Python, the command line and the page, at two sizes.

Each interface has its own empty data directory. A large input has ten times the bins of the small one.
"""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.cli_and_api_latency import run_command
from benchmarks.dashboard_latency import wait_for_element
from benchmarks.harness import Measurement, measure_seconds
from idealobs.studies import (
    ParametricModel,
    Study,
    build_parametric_study,
    create_normal_prior,
    create_uniform_prior,
    forecast,
    run,
)
from tests.support.browser_helpers import launch_chromium, open_monitored_page
from tests.support.page_actions import get_button, load_study_file
from tests.support.server_process import start_server

_PAGE_PATIENT_COUNT = 12
_TORSOS = {
    "pairs": 2,
    "background": {"kind": "anatomy", "protocols": ["population"]},
    "signal": {"wall": "inferolateral", "severity": 0.2},
    "acquisition": {"views": 6, "rows": 8, "activity_mbq": 700, "seconds": 40},
    "systems": [{"name": "LEGP", "collimator": "ge-legp"}],
}
_LARGE_CAMERA = {"acquisition.views": 30, "acquisition.rows": 16}
_LUMPY = {
    "pairs": 4,
    "background": {"kind": "lumpy"},
    "signal": {"amplitude": 0.3, "centre": {"choices": [[y, x] for y in (14, 30, 46) for x in (18, 34, 50)]}},
    "ideal": {"audit_every": 0},
    "systems": [{"name": "A", "width": 1.5, "height": 60}],
}
_FEATURES = {
    "forecast": (_TORSOS, {}, _LARGE_CAMERA),
    "population observer": (_TORSOS, {}, _LARGE_CAMERA),
    "six walls": (
        _TORSOS,
        {"signal.wall": Study.load("defect_localization").to_dict()["signal"]["wall"]},
        _LARGE_CAMERA,
    ),
    "scatter and uptake variation": (
        _TORSOS,
        {"acquisition.scatter": True, "background.uptake_variation": {}},
        _LARGE_CAMERA,
    ),
    "nine lumpy locations": (_LUMPY, {}, {"background.field_of_view": [200, 200]}),
}
"""The base settings, the feature's changes, and the changes for the large size."""


def run_benchmark(quick: bool) -> Iterator[Measurement]:
    studies = {
        (feature, size): Study.from_dict(settings).replace(
            changes | size_changes | {"name": f"{feature}, {size}"}
        )
        for feature, (settings, changes, large_changes) in _FEATURES.items()
        for size, size_changes in [("small", {}), ("large", large_changes)][: 1 if quick else 2]
    }
    for interface, measure in (
        ("Python", _time_python),
        ("command line", _time_commands),
        ("page", _time_pages),
    ):
        with (
            tempfile.TemporaryDirectory() as directory,
            patch.dict(os.environ, IDEALOBS_HOME=f"{directory}/home"),
        ):
            for study, seconds in zip(
                studies.values(), measure(list(studies.values()), Path(directory)), strict=True
            ):
                yield Measurement(f"{study.name}, {interface}", seconds, "s")
            if measure is _time_python:
                yield from _time_parametric_models()


def _time_parametric_models() -> Iterator[Measurement]:
    """Only Python takes a user's function."""
    for size, bin_count in (("small", 100), ("large", 1000)):
        x = np.linspace(0, 32, bin_count)

        def compute_images(level, centre, x=x):
            return level + 100 * np.exp(-((x - centre) ** 2) / 32), 5 * np.exp(-((x - 16) ** 2) / 2)

        priors = {"level": create_uniform_prior(20, 40), "centre": create_normal_prior(16, 3)}
        study = build_parametric_study({"A": ParametricModel(priors, compute_images)}, pairs=2)
        yield Measurement(f"a `ParametricModel`, {size}, Python", measure_seconds(partial(run, study)), "s")


def _is_forecast(study: Study) -> bool:
    return study.name.startswith("forecast")


def _time_python(studies: list[Study], directory: Path) -> Iterator[float]:
    """The workers are ready, as they are from a notebook's second call on."""
    run(Study.from_dict(_LUMPY), pairs=2)
    for study in studies:
        call, options = (forecast, {"patients": _PAGE_PATIENT_COUNT}) if _is_forecast(study) else (run, {})
        yield measure_seconds(lambda: call(study, **options))  # noqa: B023


def _time_commands(studies: list[Study], directory: Path) -> Iterator[float]:
    for study in studies:
        (file := directory / "study.toml").write_text(study.to_toml(), "utf-8")
        yield run_command(
            *(["forecast", "--patients", _PAGE_PATIENT_COUNT] if _is_forecast(study) else ["run"]), file
        )


def _time_pages(studies: list[Study], directory: Path) -> Iterator[float]:
    """Time a forecast from loading its file into the form, and a study from the click on Run."""
    with (
        start_server(directory / "home", "--workers", os.cpu_count()) as server,
        launch_chromium() as browser,
        open_monitored_page(browser) as page,
    ):
        for study in studies:
            page.goto(f"{server.link}&page=new&start=three_collimators")
            load_study_file(page, study.to_dict())
            if _is_forecast(study):
                yield measure_seconds(lambda: wait_for_element(page.locator("#forecast-table")))
            else:
                yield measure_seconds(
                    lambda: (
                        get_button(page, "Run").click(),
                        wait_for_element(page.locator(".chip.finished")),
                    )
                )
