"""`idealobs serve` with default options, for clients with and without the token."""

import signal
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import psutil
import pytest
from bokeh.util.token import get_token_payload
from tornado.httpclient import HTTPClientError

from idealobs.dashboard.server.address import ServerAddress
from idealobs.dashboard.server.application import AuthenticatedApplication
from idealobs.dashboard.server.sessions import LoginRegistry
from idealobs.studies.store.accounts import Accounts
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.snapshot import State
from idealobs.studies.store.store import Store
from tests.support.http_client import HttpClient, run_coroutine
from tests.support.process_helpers import wait_until
from tests.support.server_process import start_server, store_study

pytestmark = pytest.mark.xdist_group("token server")

SECRET = "An unpublished design"

# Each route that needs a login, with a path that it serves.
PROTECTED_ROUTES = {
    "/?": "",
    "/ws": "ws",
    "/metadata": "metadata",
    "/autoload.js": "autoload.js?bokeh-autoload-element=1",
    "/favicon.ico": "favicon.ico",
    "/static/(.*)": "static/js/bokeh.min.js",
    "/static/(?!extensions/)(.*)": "static/js/bokeh-gl.min.js",
    "/static/extensions/(.*)": "static/extensions/panel/panel.min.js",
    "/components/(.*)": "components/panel_material_ui.base/MaterialComponent/_bundle_path/x",
}


@pytest.fixture(scope="module")
def server_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("token")


@pytest.fixture(scope="module")
def server(server_directory):
    store_study(server_directory / "home", SECRET)
    browser = server_directory / "browser"
    browser.write_text(f'#!/bin/sh\nprintf %s "$*" > "{server_directory}/opened"\n')
    browser.chmod(0o700)
    with start_server(server_directory / "home", "--browser", BROWSER=str(browser)) as server:
        yield server


@pytest.fixture
def token(server):
    return server.link.partition("token=")[2]


@pytest.fixture
def owner_client(server, token):
    owner_client = HttpClient(server.url)
    assert owner_client.send_request(f"?token={token}").status == 303
    return owner_client


async def fetch_document(client, session, headers=None):
    return await (await client.open_socket(session, headers)).pull_document(until=SECRET)


def test_token_login_lists_stored_studies(owner_client):
    assert SECRET in run_coroutine(fetch_document(owner_client, owner_client.create_session()))


def test_token_login_strips_token_and_hides_cookie_from_page(server, token):
    client = HttpClient(server.url)
    assert client.send_request(f"?study=12&token={token}").headers["Location"] == "/?study=12"
    ((name, cookie),) = client.cookies.items()
    assert str(urlsplit(server.url).port) in name
    assert cookie["httponly"]
    assert cookie["samesite"] == "Lax"
    assert cookie.value not in str(get_token_payload(client.create_session()))


def test_application_mounts_only_expected_routes():
    logins = LoginRegistry(Accounts(Store(DataDirectory()).database))
    application = AuthenticatedApplication(
        lambda user: None, ServerAddress("localhost", 1, loopback=True), logins, runner=None
    )
    mounted = {rule.matcher.regex.pattern.removesuffix("$") for rule in application.wildcard_router.rules}
    # Newer versions of Panel narrow the pattern of this route.
    mounted = ["/components/(.*)" if route.startswith("/components/") else route for route in mounted]
    assert sorted(mounted) == sorted({*PROTECTED_ROUTES, "/login", "/logout", "/health"})


@pytest.mark.parametrize("path", [*PROTECTED_ROUTES.values(), "no/such/route"])
def test_protected_route_without_login_is_denied(server, path):
    for method in ("GET", "HEAD", "POST", "PUT", "OPTIONS"):
        response = HttpClient(server.url).send_request(path, method)
        assert response.status in ((403,) if path else (302, 405))
        assert len(response.text) < 120


def test_websocket_without_login_is_denied(server, owner_client):
    with pytest.raises(HTTPClientError, match="403"):
        run_coroutine(fetch_document(HttpClient(server.url), owner_client.create_session()))


def test_token_login_wrong_token_returns_login_form(server):
    client = HttpClient(server.url)
    for response in (
        client.send_request("?token=wr%C3%B6ng"),
        client.send_request("login", "POST", {"token": "wrong"}),
    ):
        assert response.status == 403
        assert "token is wrong" in response.text
    assert not client.cookies


def test_health_route_without_login_returns_only_status(server):
    assert HttpClient(server.url).send_request("health")[::2] == (200, '{"status": "ok"}')


def test_cross_origin_request_with_cookie_is_denied(owner_client):
    foreign_origin = {"Origin": "http://127.0.0.1:1"}
    with pytest.raises(HTTPClientError, match="403"):
        run_coroutine(fetch_document(owner_client, owner_client.create_session(), foreign_origin))
    assert owner_client.send_request(headers=foreign_origin).status == 403
    assert owner_client.send_request(PROTECTED_ROUTES["/autoload.js"]).status == 404
    owner_client.send_request("logout", headers={"Sec-Fetch-Site": "same-site"})
    page = owner_client.send_request()
    assert page.status == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


def test_request_with_unknown_host_header_is_denied(server):
    client = HttpClient(server.url)
    assert client.send_request("login", headers={"Host": "rebound.example"}).status == 403
    assert client.send_request("login", headers={"Host": "localhost.rebound.example"}).status == 403
    assert (
        client.send_request("login", headers={"Host": "localhost:9"}).status == 200
    )  # As through an SSH tunnel.


def test_server_by_default_listens_only_on_loopback(server):
    root = psutil.Process(server.process.pid)
    wait_until(lambda: any(child.net_connections() for child in root.children()))
    connections = [
        connection for process in (root, *root.children()) for connection in process.net_connections()
    ]
    addresses = {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}
    assert addresses == {"127.0.0.1"}


def test_browser_launch_receives_private_file_without_token(server, server_directory, token):
    opened = wait_until(
        lambda: (server_directory / "opened").exists() and (server_directory / "opened").read_text()
    )
    assert token not in opened
    file = Path(url2pathname(urlsplit(opened).path))
    assert server.link in file.read_text()
    assert file.stat().st_mode & 0o077 == 0


def test_data_directory_has_owner_only_permissions(server, server_directory):
    home = server_directory / "home"
    assert [path for path in (home, *home.iterdir()) if path.stat().st_mode & 0o077] == []


def test_server_log_records_logins_without_secrets(server, owner_client, token):
    owner_client.send_request(f"?token={token}%FF")
    owner_client.send_request(f"nowhere?token={token}")
    wait_until(lambda: "nowhere" in server.log.read_text())
    log = server.log.read_text()
    assert "logged in from 127.0.0.1" in log
    assert token not in log
    assert all(cookie.value not in log for cookie in owner_client.cookies.values())


def test_server_stop_signal_ends_workers_and_keeps_study_running(home):
    store = Store(DataDirectory(home))
    study_id = store_study(home, "Long", pairs=1_000_000)
    store.start_attempt(study_id, for_server=True)
    stored = set()
    for number in (signal.SIGINT, signal.SIGTERM):
        with start_server(home) as server:
            wait_until(lambda before=stored: store.results.list_batches(study_id) > before)
            workers = psutil.Process(server.process.pid).children(recursive=True)
            server.process.send_signal(number)
            assert server.process.wait(30) == 0
        assert workers
        assert not any(worker.is_running() for worker in workers)
        assert "Traceback" not in server.log.read_text()
        assert store.get_study_record(study_id).state is State.RUNNING
        stored = store.results.list_batches(study_id)
