from matplotlib.image import imread

from idealobs.dashboard.cli.preview import preview_data


def test_preview_prints_shapes_and_saves_pictures(data, tmp_path, capsys):
    preview_data(data / "studies" / "imported_database.toml", tmp_path / "look.png")
    lines = capsys.readouterr().out.splitlines()
    assert sum("300 x 3 x 64" in line for line in lines) == 5
    assert imread(tmp_path / "look.png").std() > 0.1
