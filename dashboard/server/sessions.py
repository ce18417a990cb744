"""Login sessions. They are stored in server memory, so revoking one invalidates its cookie."""

import asyncio
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from idealobs.studies.handle import User
from idealobs.studies.store.accounts import Account, Accounts

LIFETIME_DAYS = 30


@dataclass(frozen=True, eq=False)
class Login:
    """One browser's authenticated session; `secret` is the cookie value."""

    user: User
    account: Account | None = field(default=None, repr=False)
    """The account record at login time; None for a token login."""
    secret: str = field(default_factory=secrets.token_urlsafe, repr=False)
    expires: float = field(default_factory=lambda: time.time() + LIFETIME_DAYS * 86400)


class LoginRegistry:
    """The active logins. `token` is None if accounts exist at startup, since stdout may be logged."""

    def __init__(self, accounts: Accounts, launcher_token: str | None = None) -> None:
        self.accounts = accounts
        self._launcher_token = launcher_token
        self.token = None if accounts.list_accounts() else launcher_token or secrets.token_hex(24)
        self._logins: dict[str, Login] = {}
        self._hash_executor = ThreadPoolExecutor(1)  # Each hash takes 64 MiB, so run one at a time.

    def is_launcher_token(self, token: str) -> bool:
        """Return whether `token` is the one that the Jupyter launcher adds to the requests it proxies."""
        return _matches_secret(token, self._launcher_token)

    def authenticate_token(self, token: str) -> Login | None:
        return self._register_login(Login(User())) if _matches_secret(token, self.token) else None

    async def authenticate_password(self, name: str, password: str) -> Login | None:
        account = await asyncio.wrap_future(
            self._hash_executor.submit(self.accounts.verify_password, name, password)
        )
        return self._register_login(Login(User(account.name, account.admin), account)) if account else None

    def find_login(self, secret: str) -> Login | None:
        login = self._logins.get(secret)
        return login if login and self.is_login_valid(login) else None

    def is_login_valid(self, login: Login) -> bool:
        """Return False after logout, expiry, account removal or a password change."""
        if login.secret not in self._logins or login.expires < time.time():
            return False
        return login.account is None or login.account == self.accounts.find_account(login.account.name)

    def revoke_login(self, login: Login) -> None:
        self._logins.pop(login.secret, None)

    def close(self) -> None:
        self._hash_executor.shutdown(wait=False, cancel_futures=True)

    def _register_login(self, login: Login) -> Login:
        self._logins = {
            secret: active_login
            for secret, active_login in self._logins.items()
            if active_login.expires > time.time()
        }
        self._logins[login.secret] = login
        return login


def _matches_secret(token: str, secret: str | None) -> bool:
    return bool(secret and secrets.compare_digest(token.encode(), secret.encode()))
