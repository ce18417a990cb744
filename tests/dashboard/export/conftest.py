from contextlib import closing

import pytest

from idealobs.studies import Study
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.runner import Runner
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from idealobs.studies.workspace import Workspace

INJECTION_NAME = "=1+1 {0} <img src=x onerror=alert(1)> $a$"


@pytest.fixture(scope="session")
def injection_name():
    """A name that is also a spreadsheet formula, a format field, HTML and math markup."""
    return INJECTION_NAME


@pytest.fixture(scope="session")
def imported_handle(tmp_path_factory, data):
    """A finished study of two systems, whose projections were imported."""
    study = Study.load(data / "studies" / "imported_database.toml")
    (system,) = study.to_dict()["systems"]
    notes = f"{INJECTION_NAME} Not made from data/imported-{32 * '0'}.npz."
    changes = {
        "name": INJECTION_NAME,
        "notes": notes,
        "pairs": 30,
        "background.protocols": ["pooled"],
        "observers": ["ideal", "background_known"],
    }
    study = study.replace(changes | {"systems": [system, system | {"name": INJECTION_NAME}]})
    with closing(Runner(Store(DataDirectory(tmp_path_factory.mktemp("exporting"))), Cluster(1))) as runner:
        return Workspace(runner).submit_study(study).wait()
