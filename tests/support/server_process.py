"""An `idealobs serve` subprocess for tests and benchmarks."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from idealobs.studies import Study
from idealobs.studies.execution.plan import Plan
from idealobs.studies.handle import User
from idealobs.studies.models.registry import get_model_class
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store

COMMAND = [sys.executable, "-P", "-c", "from idealobs.dashboard.cli import main; main()"]


class Server(NamedTuple):
    process: subprocess.Popen
    link: str
    """As printed: with the token, unless there are accounts."""
    log: Path

    @property
    def url(self):
        return self.link.partition("?")[0]

    @property
    def direct_url(self):
        """The listening URL, which differs from `url` behind a proxy."""
        return re.findall(r"Listening at (\S+),", self.log.read_text())[-1]


@contextmanager
def start_server(home, *options, **environment):
    """Serve `home` on a free port with one worker, unless `options` override that."""
    home.parent.mkdir(parents=True, exist_ok=True)
    log = home.with_name(f"{home.name}.log")
    workers = [] if "--scheduler" in options else ["--workers", "1"]
    with (
        log.open("a") as log_file,
        subprocess.Popen(
            [*COMMAND, "serve", "--port", "0", "--no-browser", *workers, *map(str, options)],
            env=os.environ | {"IDEALOBS_HOME": str(home)} | environment,
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
        ) as process,
    ):
        try:
            link = next((line.strip() for line in process.stdout if line.startswith("http")), None)
            assert link, log.read_text()
            yield Server(process, link, log)
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


def store_study(home, name, owner=None, pairs=10):
    """Insert a paused study that is cheap to score, and return its id."""
    store = Store(DataDirectory(home))
    study = Study.load("three_collimators").replace(
        {"name": name, "pairs": pairs, "observers": ["background_known"]}
    )
    layout = Plan(study, store.home.arrays).layout
    return store.create_study(study, layout, owner or User().name, get_model_class(study.kind).score_version)
