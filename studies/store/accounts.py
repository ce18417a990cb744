"""The accounts of a lab server. They are in the studies' database, so backups include them."""

import re
import sqlite3
from typing import NamedTuple

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from idealobs.studies.errors import InputError
from idealobs.studies.store.database import Database

MIN_PASSWORD_LENGTH = 8

# The name is also used as the upload directory's name.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")
_HASHER = PasswordHasher()


class Account(NamedTuple):
    """A new password, or a new account under an old name, compares unequal: each hash has its own salt."""

    name: str
    admin: bool
    password_hash: str


class Accounts:
    """Names are case-insensitive. Nothing is cached, so another process's change is visible at once."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def list_accounts(self) -> list[Account]:
        return [_parse_account(row) for row in self._database.execute("SELECT * FROM accounts ORDER BY name")]

    def find_account(self, name: str) -> Account | None:
        rows = self._database.execute("SELECT * FROM accounts WHERE name = ?", [name])
        return _parse_account(rows[0]) if rows else None

    def get_account(self, name: str) -> Account:
        if (account := self.find_account(name)) is None:
            raise InputError(f"There is no account {name!r}; `idealobs users list` names them all.")
        return account

    def check_new_name(self, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name!r} cannot name an account; use up to 64 letters, digits and . _ @ -, "
                "starting with a letter or a digit."
            )
        if existing := self.find_account(name):
            raise InputError(
                f"Account {existing.name!r} exists already; `idealobs users password` changes its password."
            )

    def add_account(self, name: str, password: str, *, admin: bool = False) -> None:
        hashed = _hash_password(password)
        with self._database.open_transaction() as connection:
            self.check_new_name(name)
            connection.execute("INSERT INTO accounts VALUES (?, ?, ?)", [name, admin, hashed])

    def set_password(self, name: str, password: str) -> None:
        self._database.execute(
            "UPDATE accounts SET password_hash = ? WHERE name = ?",
            [_hash_password(password), self.get_account(name).name],
        )

    def remove_account(self, name: str) -> None:
        """Remove an account. Its studies stay."""
        self._database.execute("DELETE FROM accounts WHERE name = ?", [self.get_account(name).name])

    def verify_password(self, name: str, password: str) -> Account | None:
        """Return the account if `password` matches, and otherwise None."""
        if (account := self.find_account(name)) is None:
            _HASHER.hash(password)  # Equal timing prevents account enumeration.
            return None
        try:
            _HASHER.verify(account.password_hash, password)
        except VerifyMismatchError:
            return None
        return account


def _parse_account(row: sqlite3.Row) -> Account:
    return Account(row["name"], bool(row["admin"]), row["password_hash"])


def _hash_password(password: str) -> str:
    if len(password) < MIN_PASSWORD_LENGTH:
        raise InputError(f"That password is too short; use at least {MIN_PASSWORD_LENGTH} characters.")
    return _HASHER.hash(password)
