"""The anatomy model's sentences of the methods paragraph."""

from collections.abc import Iterator, Sequence

from idealobs.engine.observers.channels import MAX_SECTOR_COUNT
from idealobs.engine.spect.collimator import INTRINSIC_FWHM_MM
from idealobs.studies.models.anatomy.spec.acquisition import Acquisition
from idealobs.studies.models.anatomy.spec.activity import Uptake
from idealobs.studies.models.anatomy.spec.background import AnatomyBackground
from idealobs.studies.models.anatomy.spec.study import AnatomyStudy
from idealobs.studies.models.anatomy.spec.system import AnatomySystem
from idealobs.studies.models.base import POPULATION
from idealobs.studies.models.text_templates import (
    Sentence,
    build_sentence,
    describe_poisson_noise,
    describe_variants,
    escape_braces,
    format_alternatives,
    round_derived_value,
)
from idealobs.studies.spec.distribution import Distribution
from idealobs.studies.spec.formatting import format_value

_PROTOCOL_DESCRIPTIONS = {
    "pooled": "at random from the pool (pooled)",
    "held_out": "without the patient (held out, a lower bound on the ideal AUC)",
    "matched": "with the patient (matched, an upper bound)",
}


def describe_methods(study: AnatomyStudy) -> Iterator[Sentence]:
    """Yield the sentences that describe the simulation and observers of `study`, a single point."""
    yield from _describe_patients(study)
    yield from describe_variants(study)
    yield from _describe_assumptions(study.background)
    yield build_sentence(
        "Organ activities varied between cases: {}.",
        "; ".join(_format_uptake(organ, uptake) for organ, uptake in study.background.uptakes.items()),
    )
    if study.systems[0].projections is None:
        yield from _describe_acquisition(study.acquisition, study.dose_acquisition, _get_centre_name(study))
    elif study.acquisition.counts:
        yield build_sentence(
            "One factor scaled all projections to a mean of {} counts an image in the reference system.",
            study.acquisition.counts,
        )
    yield _describe_system(study.systems[0], study.acquisition.intrinsic_fwhm_mm)
    yield describe_poisson_noise(study.noise.stray_counts)
    if "ideal" in study.observers and POPULATION in study.protocols:
        yield from _describe_population_observer(study)
    if "ideal" in study.observers and study.database_protocols:
        yield from _describe_ideal_observer(study)
    if "ideal" in study.observers and study.acquisition.scatter and not study.ideal.model_scatter:
        yield build_sentence("The ideal observer's model omitted the scatter that the images had.")
    if study.has_linear_observer and study.has_imports:
        yield build_sentence(
            "Linear observers were cross-fitted: each template omitted the anatomies that it scored."
        )
    elif study.has_linear_observer:
        yield build_sentence(
            "Linear observers were trained on {} torsos outside the pool.", study.training_anatomy_count
        )
    if "channelized_hotelling" in study.observers:
        yield build_sentence(
            f"The channelized observer had {{}} Hermite-Gauss channels in each view (past {MAX_SECTOR_COUNT} "
            "views, neighbours shared them).",
            study.channels.count,
        )


def _describe_patients(study: AnatomyStudy) -> Iterator[Sentence]:
    defect, pool = study.signal, study.pool_size or 0
    if study.has_imports:
        yield build_sentence("Patients were drawn from {} imported anatomies.", pool)
        yield build_sentence(
            "The signal was a loss of {}% of the heart's uptake in "
            + (
                "the imported defect."
                if study.defect_count == 1
                else f"one of {study.defect_count} imported defects."
            ),
            _format_percentages(defect.severities),
        )
        return
    female_percent = 100 * study.background.population.female_fraction
    if POPULATION in study.protocols:
        yield build_sentence(
            "Every case was a new digital torso from a population that was {}% female.", female_percent
        )
        if study.database_protocols:
            yield build_sentence(
                "The database observers scored patients from a pool of {} such torsos.", pool
            )
    else:
        yield build_sentence(
            "Patients were drawn from a pool of {} digital torsos, from a population that was {}% female.",
            *(pool, female_percent),
        )
    yield build_sentence(
        "The signal was a perfusion defect of {}% severity and {}% extent in the left ventricle's {} wall.",
        *(_format_percentages(defect.severities), _format_percentages(defect.extents)),
        format_alternatives(defect.walls),
    )


def _format_percentages(fractions: Sequence[float]) -> float | str:
    """Keep a single value numeric, so that a sweep of it reads as a range."""
    return 100 * fractions[0] if len(fractions) == 1 else format_alternatives(100 * x for x in fractions)


def _describe_assumptions(background: AnatomyBackground) -> Iterator[Sentence]:
    if (variation := background.uptake_variation) is not None:
        yield build_sentence(
            "We assumed that the left ventricle's uptake varied as a Gaussian random field with an SD of {}% "
            "and a correlation length of {} mm.",
            *(100 * variation.sd, variation.correlation_length_mm),
        )
    if (position := background.heart_position) is not None:
        offsets = (f"{key.split('_')[1]} {_format_distribution(offset)}" for key, offset in position)
        yield build_sentence("We assumed these offsets of the heart, in cm: {}.", "; ".join(offsets))
    if background.heartbeat_fwhm_mm:
        yield build_sentence(
            "We assumed that the heartbeat blurred the myocardium by a Gaussian of {} mm FWHM.",
            background.heartbeat_fwhm_mm,
        )
    if background.digestive_organs:
        yield build_sentence(
            "The torsos had a gallbladder and a gut, whose shapes and activities we assumed."
        )


def _format_distribution(distribution: Distribution) -> str:
    span = f"{format_value(distribution.min)} to {format_value(distribution.max)}"
    if distribution.min == distribution.max:
        return f"fixed at {format_value(distribution.min)}"
    if distribution.mean is None or distribution.sd is None:
        return f"uniform from {span}"
    mean, sd = format_value(distribution.mean), format_value(distribution.sd)
    return f"normal with mean {mean} and SD {sd}, truncated to {span}"


def _format_uptake(organ: str, uptake: Uptake) -> str:
    return f"{organ}{', as a ratio to the heart,' * uptake.ratio} {_format_distribution(uptake)}"


def _get_centre_name(study: AnatomyStudy) -> str:
    """Name the point on which the detector is centred."""
    if study.location_count > 1:
        return "the centre of the left ventricle"
    return "the first defect" if study.defect_count > 1 else "the defect"


def _describe_acquisition(scan: Acquisition, dose: Acquisition, centre_name: str) -> Iterator[Sentence]:
    angles = scan.angles_deg
    yield build_sentence(
        "SPECT projections of {} had {} views from {} to {} degrees on a {} orbit, each of {} bins of {} mm, "
        "with depth-dependent collimator-detector blur, {} attenuation and {} scatter.",
        f"{scan.rows} rows about {centre_name}"
        if scan.geometry == "volume"
        else f"the slice through {centre_name}",
        *(len(angles), round_derived_value(min(angles)), round_derived_value(max(angles))),
        "circular" if scan.orbit == "circular" else "body-contour",
        *(scan.bins, scan.bin_width_mm, "with" if scan.attenuation else "without"),
        "with" if scan.scatter else "without",
    )
    if scan.scatter:
        yield build_sentence(
            "A {}% energy window, at an energy resolution of {}%, lost primary photons and accepted Compton "
            "scatter, which was computed from each patient's attenuation map.",
            *(scan.energy_window_percent, scan.energy_resolution_percent),
        )
    if scan.intrinsic_fwhm_mm != INTRINSIC_FWHM_MM:
        yield build_sentence("The detector's intrinsic resolution was {} mm FWHM.", scan.intrinsic_fwhm_mm)
    if (counts := dose.reference_counts) is None:
        yield build_sentence(
            "The dose was {} MBq, counted for {} s in all.", scan.activity_mbq or 0, scan.seconds or 0
        )
    else:
        reference = scan.reference_collimator
        yield build_sentence(
            "Every system scanned for the time that gives a mean of {} counts an image with a {} collimator.",
            *(counts, reference.preset or f"{reference.metrics['fwhm_mm']:.1f} mm FWHM"),
        )
        if dose.camera != scan.camera:
            yield build_sentence(
                "That time was set with the reference acquisition: {} views of {} rows of {} bins of {} mm.",
                *(len(dose.angles_deg), dose.camera.row_count or 1, dose.bins, dose.bin_width_mm),
            )
        if dose.detector.window != scan.detector.window:
            window = (
                f"a {format_value(dose.energy_window_percent)}% energy window"
                if dose.scatter
                else "no scatter"
            )
            yield build_sentence("That time was set with {}.", window)


def _describe_system(system: AnatomySystem, intrinsic_fwhm_mm: float) -> Sentence:
    name = escape_braces(system.name)
    if (projections := system.projections) is not None:
        mismatch = ", and its images were made from a second set" * bool(projections.patients_content)
        return build_sentence(f"System {name} had imported projections{mismatch}.")
    assert system.collimator is not None
    metrics = system.collimator.compute_metrics(intrinsic_fwhm_mm)
    return build_sentence(
        f"System {name} had parallel holes {{}} mm wide and {{}} mm long with {{}} mm septa "
        "(FWHM {} mm at 10 cm).",
        *(
            round_derived_value(metrics[key])
            for key in ("hole_diameter_mm", "hole_length_mm", "septal_thickness_mm")
        ),
        round(metrics["fwhm_mm"], 1),
    )


def _describe_population_observer(study: AnatomyStudy) -> Iterator[Sentence]:
    yield build_sentence(
        "The population ideal observer integrated the likelihood over sex, sizes and activities by adaptive "
        "importance sampling on a kriging surrogate of the projector, corrected by exact projections."
    )
    if (system := study.systems[0]).observer_population is not None:
        name = escape_braces(system.name)
        yield build_sentence(f"For system {name} it assumed the observer_population of the study file.")


def _describe_ideal_observer(study: AnatomyStudy) -> Iterator[Sentence]:
    ideal = study.ideal
    if ideal.method == "metropolis":
        yield build_sentence(
            "The ideal observer's likelihood ratio was estimated by a Metropolis chain over anatomies and "
            "activities, {}, from {} iterations after a burn-in of {}.",
            "as published" if ideal.as_published else "with an exact Hastings ratio",
            *(ideal.iterations, ideal.burn_in),
        )
    else:
        yield build_sentence(
            "The ideal observer summed the likelihood over the anatomies of its database, integrating over "
            "the activities in each by a second-order expansion of the log likelihood and expectation "
            "propagation."
        )
    if study.database_sizes == (study.pool_size,) and study.database_protocols == ("pooled",):
        yield build_sentence("Its database held every anatomy.")
    else:
        yield build_sentence(
            "Its database held {} anatomies, drawn for each case {}.",
            format_alternatives(study.database_sizes),
            format_alternatives(_PROTOCOL_DESCRIPTIONS[protocol] for protocol in study.database_protocols),
        )
    if study.fixed_subsets and any(size != study.pool_size for size in study.database_sizes):
        yield build_sentence(
            "At each size below the pool's, all cases also shared {} fixed databases, less their patient.",
            study.fixed_subsets,
        )
