import pytest
from typer.testing import CliRunner

from idealobs.dashboard.cli import app
from idealobs.studies.errors import InputError
from idealobs.studies.store.accounts import Accounts
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.database import Database


def run_users_command(*arguments, password=""):
    return (
        CliRunner().invoke(app, ["users", *arguments], input=f"{password}\n", catch_exceptions=False).stdout
    )


def test_users_commands_add_change_list_and_remove_accounts():
    run_users_command("add", "Ada", "--admin", password=" first pässword ")
    run_users_command("add", "bob", password="bob's password")
    assert run_users_command("list") == "Ada (admin)\nbob\n"
    accounts = Accounts(Database(DataDirectory()))
    assert accounts.verify_password("ada", " first pässword ").admin
    run_users_command("password", "ada", password="second password")
    assert accounts.verify_password("Ada", " first pässword ") is None
    assert accounts.verify_password("Ada", "second password")
    run_users_command("remove", "bob")
    assert accounts.verify_password("bob", "bob's password") is None


def test_backup_contains_accounts_without_plain_passwords(tmp_path):
    run_users_command("add", "ada", password="ada's password")
    CliRunner().invoke(app, ["backup", str(tmp_path / "copy")], catch_exceptions=False)
    copy = Database(DataDirectory(tmp_path / "copy"))
    assert Accounts(copy).verify_password("ada", "ada's password").password_hash.startswith("$argon2id$")
    assert b"ada's password" not in copy.path.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "password", "message"),
    [
        (["add", "ADA"], "long enough", "already"),
        (["add", "../bob"], "long enough", "cannot name an account"),
        (["add", "bob"], "", "too short"),
        (["remove", "bob"], "", "no account 'bob'"),
        (["password", "bob"], "long enough", "no account 'bob'"),
    ],
)
def test_users_command_with_invalid_input_reports_cause(arguments, password, message):
    run_users_command("add", "ada", password="ada's password")
    with pytest.raises(InputError, match=message):
        run_users_command(*arguments, password=password)
