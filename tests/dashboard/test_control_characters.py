import re
import zipfile
from contextlib import closing
from xml.etree import ElementTree

import pandas as pd
import pytest

from idealobs.dashboard.cli.output import show_table
from idealobs.dashboard.cli.run import show_results
from idealobs.dashboard.cli.store_commands import list_studies
from idealobs.dashboard.export import report_html, write_archive
from idealobs.studies.csv_export import format_csv
from idealobs.studies.errors import InputError
from idealobs.studies.execution.dask.cluster import Cluster
from idealobs.studies.execution.runner import Runner
from idealobs.studies.spec.study import Study
from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from idealobs.studies.workspace import Workspace
from tests.support.study_factories import make_imported_study, make_lumpy_study

CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@pytest.mark.parametrize(
    "changes", [{"name": "a\x1b[2J"}, {"notes": "a\0"}, {"systems": [{"name": "a\nb"}]}, {"name": "\x9b"}]
)
def test_study_control_character_is_rejected(changes):
    with pytest.raises(InputError, match=r"control character U\+00"):
        make_lumpy_study(**changes)


def test_study_control_character_in_organ_name_is_rejected():
    settings = make_imported_study().to_dict()
    settings["background"]["activity"]["a\x07"] = settings["background"]["activity"]["heart"]
    with pytest.raises(InputError, match=r"background\.activity: .*U\+0007"):
        Study.from_dict(settings)


def test_study_notes_with_tabs_and_line_breaks_are_kept():
    assert make_lumpy_study(notes="a\tb\r\nc\n").notes == "a\tb\r\nc\n"


def test_table_control_characters_are_escaped(capsys):
    show_table(table := pd.DataFrame({"a\x1b": ["b\x07"]}))
    assert capsys.readouterr().out.split() == format_csv(table).split() == ["a␛", "b␇"]


def test_stored_study_control_characters_resumes_extends_and_exports_escaped(home, tmp_path, capsys):
    names = ["a\x1b[31m\x01".ljust(60, "x"), "b\x80", "b\x81"]
    settings = make_lumpy_study(observers=["background_known"]).to_dict() | {
        "name": "Old\x1b[2J",
        "notes": "one\0\ntwo",
        "systems": [{"name": name, "width": index + 1} for index, name in enumerate(names)],
        "comparison": {"reference": names[0]},
    }
    with closing(Runner(Store(DataDirectory(home)), Cluster(1))) as runner:
        workspace = Workspace(runner)
        plan = workspace.plan_study(Study.from_stored_dict(settings))
        version = plan.scorers[0].model.score_version
        handle = workspace.open_study(runner.store.create_study(plan.study, plan.layout, "owner", version))
        handle.resume()
        handle.wait().extend(30)
        assert handle.wait().summary.pairs == 30
    assert (handle.listing().name, handle.study.notes) == ("Old␛[2J", "one␀\ntwo")
    assert handle.results["system"].nunique() == 3
    with pytest.raises(InputError, match="control character"):
        handle.describe(name="a\x1b")
    with pytest.raises(InputError, match="control character"):
        handle.compare(range(60), name="a\x1b")

    list_studies()
    show_results(handle)
    assert not CONTROL_CHARACTER.search(capsys.readouterr().out + report_html(handle))
    write_archive(handle, tmp_path / "study.zip")
    with zipfile.ZipFile(tmp_path / "study.zip") as archive:
        texts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert not CONTROL_CHARACTER.search("".join(texts.values()))
    assert [ElementTree.fromstring(text) for name, text in texts.items() if name.endswith(".svg")]
    assert Study.from_toml(texts["study.toml"]).name == "Old␛[2J"
