"""Request handlers that need no authentication: login, logout, health check and errors."""

import asyncio
import logging
import math
import re
from typing import Any
from urllib.parse import urlencode

from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler

from idealobs.dashboard.jupyter_launcher import TOKEN_HEADER
from idealobs.dashboard.server.address import ServerAddress
from idealobs.dashboard.server.rate_limiter import LoginRateLimiter
from idealobs.dashboard.server.sessions import LIFETIME_DAYS, Login, LoginRegistry
from idealobs.studies.execution.runner import Runner
from idealobs.studies.store.database import StoreError

logger = logging.getLogger(__name__)

_HEALTH_TIMEOUT_SECONDS = 5


def get_cookie_name(request: HTTPServerRequest) -> str:
    """Return a cookie name that includes the port, so that servers on one host do not share it."""
    return re.sub(r"\W", "-", f"idealobs-{request.host}", flags=re.ASCII)


def find_request_login(request: HTTPServerRequest, logins: LoginRegistry) -> Login | None:
    cookie = request.cookies.get(get_cookie_name(request))
    return logins.find_login(cookie.value) if cookie else None


class LoginHandler(RequestHandler):
    """Authenticates a token or password, then redirects to the page in the query string."""

    def initialize(
        self, address: ServerAddress, logins: LoginRegistry, rate_limiter: LoginRateLimiter
    ) -> None:
        self.address, self.logins, self.rate_limiter = address, logins, rate_limiter

    def get(self) -> None:
        launcher_token = self.request.headers.get(TOKEN_HEADER, "") if self.logins.token else ""
        if token := self.get_query_argument("token", launcher_token):
            self._authenticate_token(token)
        else:
            self._show_form()

    async def post(self) -> None:
        if token := self.get_body_argument("token", ""):
            self._authenticate_token(token)
        else:
            password = self.get_body_argument("password", "", strip=False)
            await self._authenticate_password(self.get_body_argument("name", ""), password)

    def _authenticate_token(self, token: str) -> None:
        if login := self.logins.authenticate_token(token):
            self._complete_login(login)
        else:
            logger.warning("Wrong token from %s.", self.request.remote_ip)
            self._show_form(403, "That token is wrong. The server makes a new one each time it starts.")

    async def _authenticate_password(self, name: str, password: str) -> None:
        client_ip = str(self.request.remote_ip)
        if seconds := math.ceil(self.rate_limiter.record_attempt(name, client_ip)):
            self.set_header("Retry-After", seconds)
            self._show_form(429, f"Too many wrong passwords. Try again in {math.ceil(seconds / 60)} min.")
        elif login := await self.logins.authenticate_password(name, password):
            self.rate_limiter.clear_attempts(name, client_ip)
            self._complete_login(login)
        else:
            # Unknown names are not logged: they are often passwords typed into the name field.
            account = self.logins.accounts.find_account(name)
            logger.warning("Wrong password for %s from %s.", account.name if account else "nobody", client_ip)
            self._show_form(403, "Wrong name or password.")

    def _complete_login(self, login: Login) -> None:
        logger.info("%s logged in from %s.", login.user.name, self.request.remote_ip)
        if previous := find_request_login(self.request, self.logins):
            if previous.user == login.user:  # Keep it, so that one logout closes all of this browser's pages.
                login, previous = previous, login
            self.logins.revoke_login(previous)
        self.set_cookie(
            get_cookie_name(self.request),
            login.secret,
            path=f"{self.address.prefix}/",
            expires_days=LIFETIME_DAYS,
            httponly=True,
            samesite="Lax",
            secure=self.address.url.startswith("https:") or self.request.protocol == "https",
        )
        self.redirect(f"{self.address.prefix}/{self._query}", status=303)

    def _show_form(self, status: int = 200, message: str = "") -> None:
        self.set_status(status)
        self.set_header("Cache-Control", "no-store")
        self.render(
            "login.html",
            action=f"{self.address.prefix}/login{self._query}",
            message=message,
            name=self.get_body_argument("name", ""),
            asks_password=bool(self.logins.accounts.list_accounts()) or self.logins.token is None,
            asks_token=self.logins.token is not None,
        )

    @property
    def _query(self) -> str:
        arguments = {key: values for key, values in self.request.query_arguments.items() if key != "token"}
        return f"?{urlencode(arguments, doseq=True)}" if arguments else ""


class LogoutHandler(RequestHandler):
    def initialize(self, address: ServerAddress, logins: LoginRegistry) -> None:
        self.address, self.logins = address, logins

    def get(self) -> None:
        if self.request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            self.redirect(f"{self.address.prefix}/", status=303)  # Ignore cross-site logout requests.
            return
        if login := find_request_login(self.request, self.logins):
            logger.info("%s logged out.", login.user.name)
            self.logins.revoke_login(login)
        self.clear_cookie(get_cookie_name(self.request), path=f"{self.address.prefix}/")
        self.redirect(f"{self.address.prefix}/login", status=303)

    post = get


class HealthHandler(RequestHandler):
    """Returns 200 if the runner can read the store within the timeout; otherwise logs and returns 503."""

    def initialize(self, runner: Runner) -> None:
        self.runner = runner

    async def get(self) -> None:
        self.set_header("Cache-Control", "no-store")
        try:
            async with asyncio.timeout(_HEALTH_TIMEOUT_SECONDS):
                await asyncio.wrap_future(self.runner.submit_coroutine(self._read_store()))
        except (StoreError, OSError) as error:
            logger.error("The health check failed: %r.", error)
            self.set_status(503)
            self.write({"status": "failing"})
        else:
            self.write({"status": "ok"})

    head = get

    async def _read_store(self) -> None:
        self.runner.store.list_attempts()


class ErrorHandler(RequestHandler):
    """Responds to any method with `status` and a plain-text `message`."""

    def initialize(self, status: int, message: str) -> None:
        self.status, self.message = status, message

    def prepare(self) -> Any:
        self.set_status(self.status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(self.message)
