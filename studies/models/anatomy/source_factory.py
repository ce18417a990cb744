"""The choice of a study's `DatabaseSource`."""

from idealobs.engine.phantom.patient import DefectShape, PatientSettings
from idealobs.studies.models.anatomy.imported import ImportedSource
from idealobs.studies.models.anatomy.phantoms import PhantomSource
from idealobs.studies.models.anatomy.source import DatabaseSource
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.anatomy.torsos import Torsos
from idealobs.studies.store.array_store import ArrayStore


def create_source(point: AnatomyStudy, arrays: ArrayStore) -> DatabaseSource:
    """Return the imported projections, imported phantoms or generated torsos of `point`."""
    system, background = point.systems[0], point.background
    if system.projections is not None:
        return ImportedSource(system.projections, point.acquisition.counts, arrays)
    assert system.collimator is not None
    scan = point.acquisition, point.dose_acquisition, system.collimator, arrays
    if background.phantoms is not None:
        return PhantomSource(background.phantoms, *scan, len(background.uptakes), point.ideal.model_scatter)
    settings = PatientSettings(
        tuple(map(DefectShape._make, point.signal.shapes)),
        background.uptake_variation.build_field() if background.uptake_variation else None,
        digestive_organs=background.digestive_organs,
        motion_fwhm_mm=background.heartbeat_fwhm_mm,
        centre_on_ventricle=len(point.signal.walls) > 1,
    )
    return Torsos(
        point.seed,
        point.pool_size or 0,
        background.population,
        settings,
        *scan,
        heart_position=background.heart_position,
        model_scatter=point.ideal.model_scatter,
    )
