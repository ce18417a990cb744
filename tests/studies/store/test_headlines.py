"""Listed headlines follow the current rules, whichever version stored them."""

from idealobs.studies.store.data_directory import DataDirectory
from idealobs.studies.store.store import Store
from tests.support.synthetic_studies import CARDIAC, create_idle_workspace, create_synthetic_study


def test_listings_outdated_summary_has_current_headline(home):
    with create_idle_workspace(home) as workspace:
        expected = create_synthetic_study(workspace, CARDIAC).listing().headline
        database = workspace.runner.store.database
        database.execute("UPDATE summaries SET version = 3")
        database.execute("UPDATE studies SET headline = 'LEHR is best, a firm result.'")
    assert [record.headline for record in Store(DataDirectory(home)).list_study_records()] == [expected]
