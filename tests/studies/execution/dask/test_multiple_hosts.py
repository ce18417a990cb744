"""A scheduler and two workers, each with its own network namespace and data directory."""

import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from idealobs.studies.store.data_directory import DataDirectory
from tests.support.process_helpers import (
    DASK,
    IDEALOBS,
    assert_same_scores,
    count_stored_batches,
    start_process,
    wait_until,
)
from tests.support.study_factories import DATA, make_imported_study

pytestmark = pytest.mark.xdist_group("cluster")

HUB, NODES = f"hub{os.getpid()}", [f"node{os.getpid()}-{i}" for i in (2, 3)]
SCHEDULER = "tls://10.77.0.1:8786"


def run_ip_command(namespace, command):
    subprocess.run(["ip", "-n", namespace, *command.split()], check=True)


def build_namespace_prefix(namespace):
    return "ip", "netns", "exec", namespace


@pytest.fixture
def network():
    """Three hosts on a bridge, with no external route."""
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", HUB], capture_output=True).returncode:
        pytest.skip("network namespaces need root and iproute2")
    try:
        for command in (
            "link add hub type bridge",
            "addr add 10.77.0.1/24 dev hub",
            "link set hub up",
            "link set lo up",
        ):
            run_ip_command(HUB, command)
        for i, node in enumerate(NODES, start=2):
            subprocess.run(["ip", "netns", "add", node], check=True)
            run_ip_command(HUB, f"link add link{i} type veth peer name eth0 netns {node}")
            run_ip_command(HUB, f"link set link{i} master hub up")
            for command in f"addr add 10.77.0.{i}/24 dev eth0", "link set eth0 up", "link set lo up":
                run_ip_command(node, command)
        yield
    finally:
        for namespace in [HUB, *NODES]:
            subprocess.run(["ip", "netns", "delete", namespace])


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """Create the TLS key and Dask's configuration with the manual's own commands."""
    manual = (Path(__file__).parents[4] / "docs" / "cluster.md").read_text()
    subprocess.run(re.findall("^openssl .*", manual, re.MULTILINE)[0].split(), cwd=tmp_path, check=True)
    settings = manual.split("```yaml")[1].split("```")[0].replace("/path/to", str(tmp_path))
    (tmp_path / "dask.yaml").write_text(settings)
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "dask.yaml"))


def test_run_command_without_shared_disk_survives_network_partition(workspace, store, network, tls, tmp_path):
    study = make_imported_study(pairs=5000)
    with ExitStack() as stack:
        stack.enter_context(start_process(*build_namespace_prefix(HUB), DASK, "scheduler", "--no-dashboard"))
        for node in NODES:
            environment = os.environ | {"IDEALOBS_HOME": str(tmp_path / node)}
            worker = DASK, "worker", SCHEDULER, "--nthreads", 1, "--no-nanny", "--no-dashboard"
            stack.enter_context(start_process(*build_namespace_prefix(node), *worker, env=environment))
        study_path = DATA / "studies" / "imported_database.toml"
        command = IDEALOBS, "run", study_path, "--pairs", study.pairs, "--scheduler", SCHEDULER
        run = stack.enter_context(start_process(*build_namespace_prefix(HUB), *command))
        wait_until(lambda: count_stored_batches(store))
        for state in "down", "up":
            assert run.poll() is None
            for link in "link2", "link3":
                run_ip_command(HUB, f"link set {link} {state}")
            time.sleep(2 if state == "down" else 0)
        assert run.wait(200) == 0
    assert all(any(DataDirectory(tmp_path / node).arrays.root.iterdir()) for node in NODES)
    assert_same_scores(
        store.get_score_table(store.list_study_records()[0].id), workspace.submit_study(study).wait().scores()
    )
