import pytest

from tests.support.process_helpers import run_cli


@pytest.fixture(autouse=True)
def unwritable_home(home, tmp_path, monkeypatch):
    """Set HOME to a regular file, under which even root cannot create a directory."""
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    for name in ("IDEALOBS_HOME", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)


def test_help_with_unwritable_home_lists_commands():
    result = run_cli("--help")
    assert (result.returncode, result.stderr) == (0, "") and "serve" in result.stdout


@pytest.mark.parametrize("command", ["list", "users list", "run three_collimators --workers 1"])
def test_command_with_unwritable_home_names_the_path_and_the_variable(command, tmp_path):
    result = run_cli(*command.split())
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert str(tmp_path / "file") in result.stderr and "IDEALOBS_HOME" in result.stderr
