"""A server with accounts and TLS."""

import asyncio
import os
import secrets
import shutil
import subprocess

import pytest

from idealobs.dashboard.server import rate_limiter, tls
from idealobs.studies import Study
from idealobs.studies.store.accounts import Accounts
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from tests.support.http_client import HttpClient, run_coroutine
from tests.support.server_process import COMMAND, start_server, store_study

pytestmark = pytest.mark.xdist_group("lab server")

PASSWORD = "correct horse"


class AccountServer:
    def __init__(self, directory):
        self.home = directory / "home"
        self.store = Store(DataDirectory(self.home))
        self.accounts = Accounts(self.store.database)
        self.certificate, self.key = tls.ensure_self_signed_certificate("localhost", directory)
        self.server = None

    def create_client(self):
        return HttpClient(self.server.url, self.certificate)

    def create_user(self, admin=False):
        """Create an account, and return its name and a logged-in client."""
        name, client = f"user-{secrets.token_hex(3)}", self.create_client()
        self.accounts.add_account(name, PASSWORD, admin=admin)
        assert client.log_in(name, PASSWORD).status == 303
        return name, client

    def run_users_command(self, *arguments):
        environment = os.environ | {"IDEALOBS_HOME": str(self.home)}
        subprocess.run(
            [*COMMAND, "users", *arguments], input=b"another password\n", env=environment, check=True
        )


@pytest.fixture(scope="module")
def account_server(tmp_path_factory):
    account_server = AccountServer(tmp_path_factory.mktemp("lab"))
    account_server.run_users_command("add", "first")
    options = (
        "--certificate",
        account_server.certificate,
        "--key",
        account_server.key,
        "--folder",
        account_server.home.parent,
    )
    with start_server(account_server.home, *options) as account_server.server:
        yield account_server


def test_server_with_accounts_issues_no_token(account_server):
    assert account_server.server.link.startswith("https://")
    assert (
        "token" not in account_server.server.link + account_server.create_client().send_request("login").text
    )
    assert account_server.create_client().send_request("?token=None").status == 403


def test_login_success_redirects_to_requested_page(account_server):
    client = account_server.create_client()
    login = client.send_request("?study=12").headers["Location"]
    assert f'action="{login}"' in client.send_request(login[1:]).text
    response = client.send_request(login[1:], "POST", {"name": "First", "password": "another password"})
    assert response.headers["Location"] == "/?study=12"
    assert "Secure" in response.headers["Set-Cookie"]


def test_login_wrong_name_or_password_returns_same_escaped_response(account_server):
    wrong_name, wrong_password = (
        account_server.create_client().log_in('"><b>', PASSWORD),
        account_server.create_client().log_in("first", "no"),
    )
    assert wrong_name.status == wrong_password.status == 403
    assert wrong_name.text.replace("&quot;&gt;&lt;b&gt;", "first") == wrong_password.text


def test_login_after_attempt_limit_rejects_correct_password(account_server):
    name, client = account_server.create_user()
    for _ in range(rate_limiter.MAX_ATTEMPTS_PER_NAME_AND_ADDRESS):
        assert client.log_in(name, "a wrong password").status == 403
    response = account_server.create_client().log_in(name, PASSWORD)
    assert response.status == 429
    assert 0 < int(response.headers["Retry-After"]) <= rate_limiter.WINDOW_SECONDS
    assert f"Wrong password for {name} from 127.0.0.1" in account_server.server.log.read_text()
    assert "a wrong password" not in account_server.server.log.read_text()


@pytest.mark.parametrize("reason", ["logout", "remove", "password"])
def test_login_revocation_closes_sockets_and_invalidates_cookie(account_server, reason):
    name, client = account_server.create_user()
    copy = account_server.create_client()
    copy.cookies.load({key: morsel.value for key, morsel in client.cookies.items()})

    async def wait_for_close():
        socket = await client.open_socket(client.create_session())
        assert await socket.pull_document()
        client.send_request("logout") if reason == "logout" else account_server.run_users_command(
            reason, name
        )
        async with asyncio.timeout(20):
            assert await socket.receive_message("nothing") is None
        return socket.connection.close_code

    assert run_coroutine(wait_for_close()) == 1008
    assert copy.send_request().status == 302


def test_login_of_removed_account_stays_invalid_after_recreation(account_server):
    name, client = account_server.create_user()
    account_server.accounts.remove_account(name)
    account_server.accounts.add_account(name, PASSWORD)
    assert client.send_request().status == 302


def test_socket_for_session_of_other_user_is_rejected(account_server):
    (_, admin), (_, other) = account_server.create_user(admin=True), account_server.create_user()

    assert run_coroutine(other.open_socket(admin.create_session())) is None


def test_study_commands_require_owner_or_admin(account_server):
    (name, owner), (_, other), (_, admin) = (
        account_server.create_user(),
        account_server.create_user(),
        account_server.create_user(admin=True),
    )
    study = store_study(account_server.home, "Untouched", name)
    before = account_server.store.get_study_record(study)

    async def trigger_actions(client, *commands):
        socket = await client.open_socket(client.create_session(f"?study={study}"))
        return [await socket.trigger_action(action, study=study, **fields) for action, fields in commands]

    def build_rename_action(name):
        return "describe", {"name": name, "notes": ""}

    simple_actions = [(action, {}) for action in ("resume", "pause", "stop", "delete")]
    assert not any(
        run_coroutine(
            trigger_actions(other, build_rename_action("Mine"), ("extend", {"pairs": "99"}), *simple_actions)
        )
    )
    assert account_server.store.get_study_record(study) == before
    for client, title in ((owner, "By the owner"), (admin, "By an admin")):
        assert run_coroutine(trigger_actions(client, build_rename_action(title))) == [True]
        assert account_server.store.get_study_record(study).name == title


def test_study_import_allows_configured_directory_except_data_directory(account_server, data, tmp_path):
    name, client = account_server.create_user()
    page = store_study(account_server.home, "Any study", name)
    study = Study.load(data / "studies" / "imported_database.toml")

    async def submit_with_file(directory):
        """Store a study that names a file, and have the server submit it as a new study."""
        file = shutil.copy(data / "reference" / "anatomy_database.npz", directory)
        with_file = study.replace({"systems": [{"name": "A", "projections": file}], "pairs": 2})
        study_id = account_server.store.create_study(
            with_file, account_server.store.results.get_layout(page), name, score_version=0
        )
        socket = await client.open_socket(client.create_session(f"?study={page}"))
        if not (accepted := await socket.trigger_action("rerun", study=study_id)):
            await socket.pull_document(until="outside the directories")
        return accepted

    assert [
        run_coroutine(submit_with_file(directory))
        for directory in (account_server.home, tmp_path, account_server.home.parent)
    ] == [
        False,
        False,
        True,
    ]
