import pytest

from idealobs.studies.errors import InputError
from tests.support.study_factories import make_lumpy_study

pytestmark = pytest.mark.xdist_group("cluster")


def test_submit_after_rename_and_extend_keeps_name_and_notes(workspace):
    study = make_lumpy_study(seed=1310, observers=["background_known"])
    handle = workspace.submit_study(study).wait()
    handle.describe(name="Renamed", notes="Kept")
    handle.extend(30)
    handle.wait()
    record = workspace.submit_study(study.replace({"pairs": 40}), fresh=False).wait().listing()
    assert (record.id, record.name, record.notes) == (handle.id, "Renamed", "Kept")


def test_extend_below_target_raises_until_study_is_stopped(workspace):
    plan = workspace.plan_study(make_lumpy_study(pairs=1000))
    version = plan.scorers[0].model.score_version
    handle = workspace.open_study(
        workspace.runner.store.create_study(plan.study, plan.layout, "owner", version)
    )
    with pytest.raises(InputError, match="target is 1,000 pairs"):
        handle.extend(100)
    assert handle.listing().pairs == handle.study.pairs == 1000
    handle.stop()
    handle.extend(10)
    assert handle.wait().summary.pairs == 10
