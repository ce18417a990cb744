"""The Tornado application. It authenticates every request, including those to Bokeh's and Panel's routes."""

import logging
from collections.abc import Callable
from pathlib import Path
from secrets import token_bytes
from typing import Any, ClassVar

import panel as pn
from bokeh.server.auth_provider import AuthProvider
from bokeh.server.tornado import BokehTornado
from bokeh.server.urls import URLRoutes
from bokeh.server.views.autoload_js_handler import AutoloadJsHandler
from bokeh.server.views.metadata_handler import MetadataHandler
from panel.io.application import build_applications
from panel.io.resources import DIST_DIR
from panel.io.server import DocHandler, WSHandler, get_static_routes
from tornado.httputil import HTTPHeaders, HTTPServerRequest
from tornado.web import OutputTransform, RedirectHandler, RequestHandler

from idealobs.dashboard.jupyter_launcher import TOKEN_HEADER
from idealobs.dashboard.panel_internals import patch_message_queue
from idealobs.dashboard.server.address import ServerAddress
from idealobs.dashboard.server.handlers import (
    ErrorHandler,
    HealthHandler,
    LoginHandler,
    LogoutHandler,
    find_request_login,
)
from idealobs.dashboard.server.rate_limiter import LoginRateLimiter
from idealobs.dashboard.server.sessions import Login, LoginRegistry
from idealobs.studies.execution.runner import Runner
from idealobs.studies.handle import User

logger = logging.getLogger(__name__)

Route = tuple[type[RequestHandler], dict[str, Any] | None]

_PUBLIC_HANDLERS = (LoginHandler, LogoutHandler, HealthHandler)
# Bokeh's routes for embedding the application in other sites.
_DISABLED_HANDLERS = (AutoloadJsHandler, MetadataHandler)


class AuthenticatedApplication(BokehTornado):
    """Serves `create_page(user)`. Every route requires a login, except `_PUBLIC_HANDLERS`."""

    def __init__(
        self,
        create_page: Callable[[User], pn.viewable.Viewable],
        address: ServerAddress,
        logins: LoginRegistry,
        runner: Runner,
    ) -> None:
        patch_message_queue()
        self.address, self.logins = address, logins
        self.sockets: set[_AuthenticatedSocket] = set()
        self._login_settings = {"address": address, "logins": logins, "rate_limiter": LoginRateLimiter()}
        routes: URLRoutes = [
            ("/login", LoginHandler, self._login_settings),
            ("/logout", LogoutHandler, {"address": address, "logins": logins}),
            ("/health", HealthHandler, {"runner": runner}),
        ]
        super().__init__(
            build_applications(lambda: create_page(_get_session_login().user), title="idealobs"),
            prefix=address.prefix,
            extra_patterns=[*routes, *get_static_routes({})],
            auth_provider=_LoginAuthProvider(),
            use_index=False,
            sign_sessions=True,
            secret_key=token_bytes(32),
            # Bokeh would copy headers and cookies, including the login secret, into the page.
            include_headers=[],
            include_cookies=[],
            ico_path=str(DIST_DIR / "images" / "favicon.ico"),
            template_path=Path(__file__).parent,
            transforms=[_SecurityHeaders],
        )

    def get_handler_delegate(
        self,
        request: HTTPServerRequest,
        target_class: type[RequestHandler],
        target_kwargs: dict[str, Any] | None = None,
        path_args: list[bytes] | None = None,
        path_kwargs: dict[str, bytes] | None = None,
    ) -> Any:
        """Authenticate `request` and replace `target_class` if it is denied. Called for every request."""
        vars(request)["login"] = login = find_request_login(request, self.logins)
        if override := self._get_override_route(request, target_class, login):
            return super().get_handler_delegate(request, *override)
        handler = _AuthenticatedSocket if target_class is WSHandler else target_class
        return super().get_handler_delegate(request, handler, target_kwargs, path_args, path_kwargs)

    def _get_override_route(
        self, request: HTTPServerRequest, handler: type[RequestHandler], login: Login | None
    ) -> Route | None:
        # Jupyter has authenticated the requests that it proxies, and only it knows the public host name.
        is_from_launcher = self.logins.is_launcher_token(request.headers.get(TOKEN_HEADER, ""))
        if not (is_from_launcher or self.address.is_valid_host(request)):
            return _create_error_route(
                403, "Unrecognized Host header. Behind a proxy, set --public-url, with the host name."
            )
        if not self.address.is_same_origin(request):
            return _create_error_route(
                403, "Cross-origin request rejected. Behind a proxy, set --public-url."
            )
        if issubclass(handler, _PUBLIC_HANDLERS):
            return None
        if handler is DocHandler and "token" in request.query_arguments:
            return LoginHandler, self._login_settings
        if handler is DocHandler and login is None:
            return RedirectHandler, {"url": f"{self.address.prefix}/login", "permanent": False}
        if login is None:
            return _create_error_route(403, f"Log in first, at {self.address.prefix}/login.")
        return _create_error_route(404, "Not found.") if issubclass(handler, _DISABLED_HANDLERS) else None

    def close_expired_sockets(self) -> None:
        for socket in list(self.sockets):
            socket.close_if_expired()

    def log_request(self, handler: RequestHandler) -> None:
        """Log page loads and failed requests, omitting the query string, which may contain the token."""
        request, status = handler.request, handler.get_status()
        if status >= 400 or isinstance(handler, DocHandler):
            login = vars(request).get("login")
            client = f"{login.user.name if login else '-'} {request.remote_ip}"
            milliseconds = 1000 * request.request_time()
            logger.info("%s %s %r %d %.0f ms", client, request.method, request.path, status, milliseconds)


def _create_error_route(status: int, message: str) -> Route:
    return ErrorHandler, {"status": status, "message": message}


def _get_session_login() -> Login:
    """Return the login of the request that created the current Bokeh session."""
    document: Any = pn.state.curdoc
    login: Login = document.session_context.request.login
    return login


class _LoginAuthProvider(AuthProvider):
    """Reports the user to Panel, which then restricts each session to the user who created it."""

    @property
    def login_url(self) -> str:
        return "/login"

    @property
    def get_user(self) -> Callable[[Any], Any]:
        return lambda handler: repr(vars(handler.request)["login"].user)


class _AuthenticatedSocket(WSHandler):
    """A session's websocket, which closes when its login expires or is revoked."""

    application: AuthenticatedApplication

    def check_origin(self, origin: str) -> bool:
        return self.application.address.is_same_origin(self.request)

    def open(self, *args: Any, **kwargs: Any) -> None:
        self.application.sockets.add(self)
        super().open(*args, **kwargs)  # type: ignore[no-untyped-call]

    async def on_message(self, fragment: str | bytes) -> None:
        if not self.close_if_expired():
            await super().on_message(fragment)

    def on_close(self) -> None:
        self.application.sockets.discard(self)
        super().on_close()

    def close_if_expired(self) -> bool:
        if expired := not self.application.logins.is_login_valid(vars(self.request)["login"]):
            self.application.sockets.discard(self)
            self.close(1008, "The login has ended.")
        return expired


class _SecurityHeaders(OutputTransform):
    HEADERS: ClassVar = {
        "Content-Security-Policy": "frame-ancestors 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
        "Server": "idealobs",
    }

    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        headers.update(self.HEADERS)
        return status_code, headers, chunk
