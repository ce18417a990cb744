"""Estimates of a study's size, and the rejection of one that does not fit."""

import re
import shutil
from unittest.mock import Mock

import pytest

from idealobs.studies import InputError, Study
from idealobs.studies.execution.in_process import build_artifacts_in_process
from idealobs.studies.execution.plan import Plan
from idealobs.studies.execution.resources import check_disk_space, estimate_resources
from idealobs.studies.models import artifacts
from tests.support.import_factories import make_phantom_study, resolve_study

DATABASES = Study.from_dict(
    {
        "background": {"kind": "anatomy", "anatomies": 600, "protocols": ["matched"]},
        "acquisition": {"geometry": "slice", "views": 6, "activity_mbq": 500, "seconds": 20},
        "systems": [{"name": name, "collimator": f"siemens-{name}"} for name in ("lehr", "lehs")],
    }
)


def count_stored_bytes(arrays):
    return sum(path.stat().st_size for path in arrays.root.rglob("*") if path.is_file())


def test_estimate_resources_disk_bytes_match_one_copy_of_each_database(arrays):
    plan = Plan(DATABASES, arrays)
    estimated = estimate_resources(plan, 1).disk_bytes
    build_artifacts_in_process(plan.dependencies, arrays)
    written, model = count_stored_bytes(arrays), plan.scorers[0].model
    assert len(model.pool.shards) > 1
    assert written == pytest.approx(2 * sum(array.nbytes for array in model.database.projections), rel=0.1)
    assert estimated == pytest.approx(written, rel=0.1)
    assert estimate_resources(plan, 1).disk_bytes < 0.01 * written
    larger = Plan(DATABASES.replace({"background.anatomies": 700}), arrays)
    assert larger.scorers[0].model.pool.shards[0].key in arrays


def test_estimate_bytes_of_phantom_shard_matches_its_projections(arrays, tmp_path):
    study = resolve_study(make_phantom_study(tmp_path / "phantoms"), arrays)
    shard = Plan(study, arrays).scorers[0].model.pool.shards[0]
    projections = [array for array in shard.load_arrays(arrays).values() if array.ndim > 1]
    assert shard.builder.estimate_bytes() == sum(array.nbytes for array in projections)


def test_check_disk_space_over_cache_limit_names_a_size_that_fits(arrays, monkeypatch):
    monkeypatch.setenv("IDEALOBS_MAX_CACHE_BYTES", "5e6")
    with pytest.raises(InputError, match=r"IDEALOBS_MAX_CACHE_BYTES is 5\.0 MB") as error:
        check_disk_space(Plan(DATABASES, arrays))
    anatomy_count = int(re.search(r"about (\d+) anatomies", str(error.value))[1])
    assert 300 < anatomy_count < 600
    check_disk_space(Plan(DATABASES.replace({"background.anatomies": anatomy_count}), arrays))


def test_check_disk_space_on_full_disk_names_the_directory(arrays, monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda directory: usage)
    with pytest.raises(InputError, match=re.escape(f"the free space of {arrays.root} is 1.0 MB")):
        check_disk_space(Plan(DATABASES, arrays))


def test_artifact_key_after_disk_check_reuses_the_builder_key(arrays, monkeypatch):
    plan = Plan(DATABASES, arrays)
    check_disk_space(plan)
    hash_spy = Mock(wraps=artifacts.compute_content_key)
    monkeypatch.setattr(artifacts, "compute_content_key", hash_spy)
    assert artifacts.Artifact(plan.scorers[0].model.pool).key
    hash_spy.assert_called_once()  # For the variant only.
