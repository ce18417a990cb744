import math
import os
import subprocess
import sys

import pytest

COMPUTE_LOG = "from idealobs.engine.vector_math import compute_log_float64; print(compute_log_float64(8.0))"


def compute_log_in_subprocess(**variables):
    return float(subprocess.check_output([sys.executable, "-c", COMPUTE_LOG], env=os.environ | variables))


def test_kernel_cache_with_two_cpu_types_uses_separate_directories(tmp_path):
    compute_log_in_subprocess(NUMBA_CACHE_DIR=str(tmp_path))
    compute_log_in_subprocess(NUMBA_CACHE_DIR=str(tmp_path), NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert len({index.parent for index in tmp_path.rglob("*.nbi")}) == 2


def test_kernel_with_unwritable_cache_directory_compiles_in_memory(tmp_path):
    (tmp_path / "file").touch()
    assert compute_log_in_subprocess(NUMBA_CACHE_DIR=str(tmp_path / "file")) == pytest.approx(math.log(8))


def test_kernel_in_concurrent_processes_is_compiled_once(tmp_path):
    command = [sys.executable, "-c", f"{COMPUTE_LOG}; print(len(compute_log_float64.stats.cache_misses))"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    assert sorted(int(process.communicate()[0].split()[-1]) for process in processes) == [0, 1]
