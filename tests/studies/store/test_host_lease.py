"""A store on a network file system, with a real process that reports another host name."""

import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from idealobs.studies import InputError
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.database import Database
from tests.support.process_helpers import start_process

HOLD_STORE = """
import socket, sys, types, psutil
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.database import Database
socket.gethostname = lambda: sys.argv[1]
psutil.disk_partitions = lambda all: [types.SimpleNamespace(mountpoint="/", fstype="nfs4", opts="rw")]
database = Database(DataDirectory())
print("open", flush=True)
sys.stdin.read()
"""


def report_mount(monkeypatch, mountpoint, fstype, opts="rw"):
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4", opts="rw"),
        SimpleNamespace(mountpoint=str(mountpoint), fstype="autofs", opts="rw"),
        SimpleNamespace(mountpoint=str(mountpoint), fstype=fstype, opts=opts),
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)


def test_database_on_nfs_is_refused_only_while_another_host_has_it_open(tmp_path, monkeypatch):
    report_mount(monkeypatch, tmp_path, "nfs4")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with start_process(sys.executable, "-c", HOLD_STORE, "login2", **pipes) as other_host:
        assert other_host.stdout.readline() == "open\n"
        with pytest.raises(InputError, match="host login2 is using this store"):
            Database(DataDirectory())
        other_host.kill()
        other_host.wait()
    first, second = Database(DataDirectory()), Database(DataDirectory())
    assert first.execute("SELECT * FROM studies") == second.execute("SELECT * FROM studies") == []


@pytest.mark.parametrize(
    ("fstype", "opts"), [("nfs", "rw,nolock"), ("lustre", "localflock"), ("fuse.sshfs", "")]
)
def test_database_without_shared_locks_is_refused(tmp_path, monkeypatch, fstype, opts):
    report_mount(monkeypatch, tmp_path, fstype, opts)
    with pytest.raises(InputError, match="does not share locks between hosts"):
        Database(DataDirectory())
