"""The server behind nginx, configured as in docs/server.md, in Chromium."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from idealobs.dashboard.server import tls
from idealobs.studies.store.accounts import Accounts
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.database import Database
from tests.support.process_helpers import wait_until
from tests.support.server_process import start_server, store_study

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
MANUAL = Path(__file__).parents[3] / "docs" / "server.md"


def build_nginx_config(directory, port, upstream):
    certificate, key = tls.ensure_self_signed_certificate("localhost", directory)
    location = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    scratch = "".join(
        f"{use}_temp_path {directory};" for use in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    )
    return f"""
        daemon off; master_process off; pid {directory}/nginx.pid; events {{}}
        http {{
            access_log off; {scratch}
            server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};
                {location.replace("http://127.0.0.1:5006", upstream)}
            }}
        }}"""


@pytest.fixture
def public_url(home, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    Accounts(Database(DataDirectory())).add_account("ada", "ada's password")
    with start_server(home, "--public-url", f"https://localhost:{port}/idealobs") as server:
        settings = tmp_path / "nginx.conf"
        settings.write_text(build_nginx_config(tmp_path, port, server.direct_url.removesuffix("/idealobs/")))
        with subprocess.Popen([NGINX, "-e", "stderr", "-c", settings]) as nginx:
            wait_until((tmp_path / "nginx.pid").exists, 10)
            yield server.link
            nginx.terminate()


@pytest.mark.xdist_group("browser")
@pytest.mark.skipif(NGINX is None, reason="needs nginx")
def test_proxy_with_path_prefix_serves_login_study_and_logout(home, public_url, browser):
    study_id = store_study(home, "Behind a proxy", owner="Ada")
    page = browser.new_page(ignore_https_errors=True)
    requested, failed = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("response", lambda response: response.status >= 400 and failed.append(response.url))
    page.goto(f"{public_url}?study={study_id}")
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill("ada's password")
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_text("Behind a proxy").first).to_be_visible()
    expect(page.get_by_role("button", name="Delete")).to_be_visible()  # Ownership ignores letter case.
    page.wait_for_load_state("networkidle")
    page.evaluate("document.fonts.ready.then(() => true)")
    assert failed == []  # Checked here, because requests after the logout are rejected.
    page.get_by_text("Log out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    page.goto(public_url)
    assert page.url == f"{public_url}login"
    assert [url for url in requested if not url.startswith((public_url, "blob:", "data:"))] == []
