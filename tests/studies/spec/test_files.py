import pytest

from idealobs.studies.spec.files import read_study_file, read_toml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_read_study_file_windows_encoding_preserves_text(tmp_path, encoding, newline):
    (path := tmp_path / "study.toml").write_text('name = "35 µm, 2 €"\n', encoding, newline=newline)
    assert read_toml(read_study_file(path)[1]) == {"name": "35 µm, 2 €"}
