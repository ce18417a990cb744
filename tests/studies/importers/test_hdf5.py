import subprocess
import sys

import h5py
import pytest

from idealobs.studies.file_access import FileAccess
from idealobs.studies.importers.hdf5 import list_hdf5

WRITER_SCRIPT = """
import sys, h5py
with h5py.File(sys.argv[1], "w", libver=sys.argv[2]) as file:
    file["heart"] = [1, 2, 3]
    file.flush()
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_list_hdf5_file_open_in_another_process_is_read(tmp_path, libver):
    command = [sys.executable, "-c", WRITER_SCRIPT, path := tmp_path / "data.h5", libver]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert list_hdf5(path, FileAccess())["heart"].read().tolist() == [1, 2, 3]


def test_list_hdf5_file_open_in_this_process_is_read(tmp_path):
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file["heart"] = [1, 2, 3]
        file.flush()
        assert list_hdf5(path, FileAccess())["heart"].read().tolist() == [1, 2, 3]
