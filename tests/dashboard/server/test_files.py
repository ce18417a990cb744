import pytest

from idealobs.dashboard.server.files import ServerFiles
from idealobs.studies.errors import InputError
from idealobs.studies.handle import User
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.database import Database

ADA, BOB = User("ada", admin=True), User("bob", admin=False)


def create_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def test_file_access_allows_only_own_uploads_and_configured_directories(tmp_path):
    files = ServerFiles(DataDirectory(), (tmp_path / "named",))
    for allowed in (
        create_file(files.get_upload_directory(ADA) / "a.npz"),
        create_file(tmp_path / "named" / "deep" / "b.npz"),
    ):
        assert files.get_file_access(ADA).resolve_path(allowed) == allowed.resolve()
    with pytest.raises(InputError, match="outside the directories"):
        files.get_file_access(ADA).resolve_path(create_file(tmp_path / "elsewhere" / "c.npz"))


def test_file_access_unreadable_path_raises_standard_error(tmp_path):
    with pytest.raises(InputError, match="outside the directories"):
        ServerFiles(DataDirectory(), ()).get_file_access(ADA).resolve_path(
            create_file(DataDirectory().root / "a").parent / ("long" * 100)
        )


def test_file_access_data_directory_inside_allowed_directory_is_denied(tmp_path):
    files, store = ServerFiles(DataDirectory(), (tmp_path,)), Database(DataDirectory()).path
    (tmp_path / "link").symlink_to(store)
    create_file(files.get_upload_directory(ADA) / "a.npz")
    for path in (
        store,
        store.with_name("missing"),
        tmp_path / "link",
        files.get_upload_directory(ADA) / "../../../store" / store.name,
        create_file(files.get_upload_directory(BOB) / "b.npz"),
    ):
        with pytest.raises(InputError, match="outside the directories"):
            files.get_file_access(ADA).resolve_path(path)


def test_server_files_directory_inside_data_directory_is_rejected():
    with pytest.raises(InputError, match="data directory"):
        ServerFiles(DataDirectory(), (DataDirectory().ensure_subdirectory("store"),))


def test_clean_up_uploads_deletes_only_stopped_servers_files():
    crashed, running, starting = (ServerFiles(DataDirectory(), ()) for _ in range(3))
    with running.clean_up_uploads():
        stale, live = (
            create_file(crashed.get_upload_directory(ADA) / "a.npz"),
            create_file(running.get_upload_directory(ADA) / "a.npz"),
        )
        with starting.clean_up_uploads():
            assert not stale.exists()
        assert live.exists()
    assert not live.exists()
