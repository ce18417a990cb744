"""`idealobs users`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from idealobs.studies.store.accounts import Accounts

users = typer.Typer(
    help="Manage a lab server's accounts. A running server applies each change immediately.",
    no_args_is_help=True,
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The account's name.")]


@users.command("add")
def add_user(
    name: Name, admin: Annotated[bool, typer.Option("--admin", help="May change anyone's study.")] = False
) -> None:
    """Add an account. The password comes from a prompt, or from standard input."""
    accounts = _open_accounts()
    accounts.check_new_name(name)
    accounts.add_account(name, _ask_password(), admin=admin)
    print(f"Added {name}{' as an admin' if admin else ''}.")


@users.command("remove")
def remove_user(name: Name) -> None:
    """Remove an account, and close its open pages. Its studies stay."""
    _open_accounts().remove_account(name)
    print(f"Removed {name}.")


@users.command("password")
def change_password(name: Name) -> None:
    """Set a new password, and log the account out everywhere."""
    accounts = _open_accounts()
    accounts.set_password(accounts.get_account(name).name, _ask_password())
    print(f"Changed the password of {name}.")


@users.command("list")
def list_users() -> None:
    """List the accounts."""
    lines = [
        f"{account.name} (admin)" if account.admin else account.name
        for account in _open_accounts().list_accounts()
    ]
    print("\n".join(lines) or "No accounts yet. `idealobs users add NAME` makes one.")


def _open_accounts() -> "Accounts":
    from idealobs.studies.store.accounts import Accounts
    from idealobs.studies.store.data_directory import DataDirectory
    from idealobs.studies.store.database import Database

    return Accounts(Database(DataDirectory()))


def _ask_password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")
