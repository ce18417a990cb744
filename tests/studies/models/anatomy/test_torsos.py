from dataclasses import replace

import numpy as np
import pytest

from idealobs.engine.phantom.patient import DefectShape, PatientSettings
from idealobs.engine.phantom.voxelization import voxelize_torso
from idealobs.engine.spect.collimator import PRESETS
from idealobs.studies import Study
from idealobs.studies.errors import FieldError
from idealobs.studies.models.anatomy.source_factory import create_source
from idealobs.studies.models.anatomy.spec.acquisition import Acquisition
from idealobs.studies.models.anatomy.spec.collimator import Collimator
from idealobs.studies.models.anatomy.spec.population import Population
from idealobs.studies.models.anatomy.torsos import Torsos

ACTIVITIES = {"heart": 2.0, "lung": 0.28, "liver": 0.88, "body": 0.22}
LEHR, LEHS = Collimator(preset="siemens-lehr"), Collimator(preset="siemens-lehs")


@pytest.fixture
def torsos(arrays):
    acquisition = Acquisition(geometry="slice", counts=7000)
    return Torsos(
        1,
        4,
        Population(),
        PatientSettings((DefectShape("anterior", 0.1),)),
        acquisition,
        acquisition,
        LEHR,
        arrays,
    )


def replace_acquisition(torsos, acquisition, **changes):
    return replace(torsos, acquisition=acquisition, dose_acquisition=acquisition, **changes)


def list_keys(preparations):
    return [preparation.key for preparation in preparations]


def compute_totals(torsos):
    (shard,) = (shard.load_arrays(torsos.arrays) for shard in torsos.list_shards())
    images = sum(activity * shard[organ] for organ, activity in ACTIVITIES.items())
    return torsos.compute_scale(ACTIVITIES) * images.reshape(torsos.anatomy_count, -1).sum(axis=1)


@pytest.mark.parametrize("geometry", ["slice", "volume"])
def test_projections_are_independent_of_other_collimators_and_shard_range(torsos, arrays, geometry):
    torsos = replace_acquisition(torsos, acquisition=Acquisition(geometry=geometry))
    (recipe,) = torsos.list_shard_builders()
    wide = Collimator(fwhm_mm=30, hole_length_mm=25)
    _, combined = recipe.build_arrays([wide.holes, LEHR.holes], arrays)
    (separate,) = replace(recipe, start=1, stop=3).build_arrays([LEHR.holes], arrays)
    assert set(separate) == {"heart", "lung", "liver", "body", "defect", "lv_radius", "body_size"}
    for name, values in separate.items():
        np.testing.assert_array_equal(values, combined[name][1:3])
    assert combined["heart"].shape == (4, *torsos.image_shape)
    assert (combined["defect"] <= combined["heart"]).all()


def test_shards_of_larger_pool_include_those_of_smaller_pool(torsos):
    small, large = (replace(torsos, anatomy_count=anatomies) for anatomies in (2000, 4500))
    assert list_keys(large.list_shards())[: len(small.list_shards())] == list_keys(small.list_shards())
    assert [k for recipe in large.list_shard_builders() for k in range(recipe.start, recipe.stop)] == list(
        range(4500)
    )


def test_shard_keys_depend_on_extent_but_not_on_dose_or_severity(torsos):
    def create_torsos(changes):
        return create_source(Study.load("cardiac").replace(changes).points[0].study, torsos.arrays)

    base, other = create_torsos({}), create_torsos({"signal.severity": 0.5, "acquisition.counts": 9})
    assert list_keys(other.list_shards()) == list_keys(base.list_shards())
    assert list_keys(other.get_scale_dependencies()) == list_keys(base.get_scale_dependencies())
    assert list_keys(create_torsos({"signal.extent": 0.2}).list_shards()) != list_keys(base.list_shards())


def test_shard_keys_with_seed_zero_differ_from_scan_time_keys(torsos):
    source = replace(torsos, seed=0, anatomy_count=1000)
    assert not set(list_keys(source.list_shards())) & set(list_keys(source.get_scale_dependencies()))


def test_scale_with_counts_matches_reference_and_follows_efficiency(torsos):
    torsos = replace(torsos, anatomy_count=500)
    counts = compute_totals(torsos)
    assert counts.mean() == pytest.approx(7000, abs=4 * counts.std() / np.sqrt(500))
    sensitive = replace(torsos, anatomy_count=20, collimator=LEHS)
    gain = PRESETS["siemens-lehs"].efficiency / PRESETS["siemens-lehr"].efficiency
    np.testing.assert_allclose(compute_totals(sensitive), gain * counts[:20], rtol=1e-3)


def test_scale_with_dose_in_mbq_matches_sensitivity(torsos, arrays):
    scan = Acquisition(views=2, rows=24, attenuation=False, activity_mbq=370, seconds=120)
    torsos = replace_acquisition(torsos, anatomy_count=1, acquisition=scan)
    assert not torsos.get_scale_dependencies()
    heart_ml = (
        voxelize_torso(torsos.list_shard_builders()[0].build_torsos()[0], 2.0, (100, 140, 140))
        .sources[0]
        .sum()
        * 0.008
    )
    heart_uci = 10_000 * 1e-4 * heart_ml
    counts = (
        ACTIVITIES["heart"]
        * torsos.compute_scale(ACTIVITIES)
        * torsos.list_shards()[0].load_arrays(arrays)["heart"].sum()
    )
    assert counts == pytest.approx(207 * heart_uci * 2, rel=0.01)


def test_example_shard_equals_scaled_first_anatomy(torsos, arrays):
    example = torsos.build_example_shard(ACTIVITIES)
    assert not arrays.root.exists()
    assert sum(activity * example[organ].sum() for organ, activity in ACTIVITIES.items()) == pytest.approx(
        7000
    )
    first = torsos.list_shards()[0].load_arrays(arrays)["heart"][:1]
    np.testing.assert_allclose(example["heart"] / example["heart"].sum(), first / first.sum(), rtol=1e-5)


def test_object_images_contain_defect_and_tissues(torsos):
    (without_defect, attenuation), (with_defect, _) = (
        torsos.render_object_images(2, ACTIVITIES, loss) for loss in (0, 0.25)
    )
    assert without_defect.values.shape == (256, 256)
    assert (without_defect.values - with_defect.values).max() == pytest.approx(0.25 * ACTIVITIES["heart"])
    assert {0, 0.043, 0.154, 0.29} <= set(attenuation.values.round(3).ravel())


def test_check_field_of_view_without_defect_raises(torsos):
    torsos.check_field_of_view()
    with pytest.raises(
        FieldError, match=r"cannot show the anterior defect in any view; use at least \d+ bins"
    ):
        replace_acquisition(torsos, acquisition=Acquisition(views=[0], bins=4)).check_field_of_view()
