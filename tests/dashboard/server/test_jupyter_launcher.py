"""The launcher in a real JupyterLab, under a JupyterHub user's base URL."""

import json
import os
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from idealobs.dashboard.jupyter_launcher import TOKEN_HEADER
from tests.support.process_helpers import wait_until
from tests.support.server_process import store_study

BASE_URL = "/user/ada@uni.edu/"


@pytest.fixture
def jupyter_lab(home, tmp_path):
    """Yield the process and the login URL of a JupyterLab on loopback."""
    directories = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    process = psutil.Popen(
        [
            *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
            *("--port=0", f"--ServerApp.base_url={BASE_URL}", "--LabApp.extension_manager=readonly"),
            "--LabApp.news_url=None",
            "--ServerApp.allow_remote_access=True",  # As under JupyterHub, it accepts any Host header.
            "--ServerApp.jpserver_extensions=jupyter_server_proxy=True",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ],
        cwd=tmp_path,
        env=os.environ | directories,
        stdin=subprocess.DEVNULL,
    )
    try:
        wait_until(lambda: any(file.stat().st_size for file in tmp_path.glob("RUNTIME/jpserver-*.json")))
        info = json.loads(next(tmp_path.glob("RUNTIME/jpserver-*.json")).read_text())
        wait_until(lambda: list_listening_ports(process))
        yield (
            process,
            f"http://127.0.0.1:{list_listening_ports(process)[0]}{BASE_URL}lab?token={info['token']}",
        )
    finally:
        for member in [process, *process.children(recursive=True)]:
            member.kill()
        process.wait()


def list_listening_ports(process):
    return [
        connection.laddr.port
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]


def send_request(port, path, headers):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", f"{BASE_URL}idealobs/{path}", headers=headers)
        return connection.getresponse()


def test_launcher_logs_in_the_jupyter_user_and_denies_direct_requests(browser, jupyter_lab, home, tmp_path):
    process, url = jupyter_lab
    store_study(home, "Stored study")
    with browser.new_context() as context:
        page = context.new_page()
        context.set_default_timeout(120_000)
        page.goto(url)
        with page.expect_popup() as popup:
            page.locator(".jp-LauncherCard", has_text="idealobs").click()
        expect(popup.value.get_by_text("Stored study").first).to_be_visible(timeout=120_000)
        popup.value.screenshot(path=tmp_path / "dashboard.png")
        assert "token" not in popup.value.url
    (port,) = {
        int(argument.removeprefix("--port="))
        for child in process.children()
        for argument in child.cmdline()
        if argument.startswith("--port=")
    }
    public_host = {"Host": "hub.example"}
    for path, headers, expected_status in [
        ("", {}, 302),
        ("login", {}, 200),
        ("ws", {}, 403),
        ("login", public_host, 403),
        ("health", public_host | {TOKEN_HEADER: "incorrect"}, 403),
    ]:
        response = send_request(port, path, headers)
        assert response.status == expected_status
        assert "idealobs" not in response.getheader("Set-Cookie", "")
    authorization = {"Authorization": f"token {url.rpartition('=')[2]}"}
    response = send_request(urlsplit(url).port, "login", public_host | authorization)
    assert response.status < 400 and "idealobs-hub-example" in response.getheader("Set-Cookie")
