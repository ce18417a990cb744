import pytest

from idealobs.dashboard.pages.uploads import Uploads
from idealobs.studies.errors import InputError


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def test_uploads_file_exists_only_between_last_chunk_and_deletion(tmp_path):
    uploads = Uploads(tmp_path)
    uploads.write_chunk("set/a b.npy", 0, 5, b"abc")
    assert not uploads.get_path("set/a b.npy").exists()
    uploads.write_chunk("set/a b.npy", 3, 5, b"de")
    assert uploads.get_path("set/a b.npy").read_bytes() == b"abcde"
    assert not Uploads(tmp_path).get_path("set/a b.npy").exists()
    uploads.delete_files()
    assert not list_files(tmp_path)


@pytest.mark.parametrize("name", ["", ".", "../a", "a/../../b", "{tmp}/a", "/{tmp}/a", "a\\b", "C:a", "a\0"])
def test_uploads_name_outside_directory_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match="rename it"):
        Uploads(tmp_path / "user").write_chunk(name.format(tmp=tmp_path), 0, 1, b"x")
    assert not list_files(tmp_path)


def test_uploads_total_size_above_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("IDEALOBS_MAX_UPLOAD_BYTES", "10000")
    uploads = Uploads(tmp_path)
    uploads.write_chunk("first", 0, 6000, bytes(6000))
    with pytest.raises(InputError, match=r"second: .*IDEALOBS_MAX_UPLOAD_BYTES"):
        uploads.write_chunk("second", 0, 6000, b"x")
    with pytest.raises(InputError, match="interrupted"):
        uploads.write_chunk("third", 0, 10, bytes(6000))
    assert sum(path.stat().st_size for path in list_files(tmp_path)) == 6000


def test_uploads_missing_chunk_is_rejected(tmp_path):
    uploads = Uploads(tmp_path)
    uploads.write_chunk("a", 0, 6, b"ab")
    with pytest.raises(InputError, match="interrupted"):
        uploads.write_chunk("a", 4, 6, b"ef")
