"""The lumpy model's sentences of the methods paragraph."""

from collections.abc import Iterator

from idealobs.studies.models.lumpy.spec import LumpyStudy
from idealobs.studies.models.text_templates import (
    Sentence,
    build_sentence,
    describe_poisson_noise,
    describe_variants,
    escape_braces,
    round_derived_value,
)
from idealobs.studies.spec.choices import list_choices
from idealobs.studies.spec.formatting import format_value
from idealobs.studies.spec.noise import GaussianNoise

_CITATION = "Kupinski, Hoppin, Clarkson and Barrett (2003)"


def describe_methods(study: LumpyStudy) -> Iterator[Sentence]:
    """Yield the sentences that describe the simulation and observers of `study`, a single point."""
    background, system = study.background, study.systems[0]
    yield build_sentence(
        "Backgrounds were lumpy: a Poisson number of Gaussian lumps (mean {}, amplitude {}, sigma {} pixels) "
        "placed uniformly in a field of {} pixels.",
        *(background.mean_lumps, background.amplitude, background.width),
        " \N{MULTIPLICATION SIGN} ".join(map(str, background.field_of_view)),
    )
    yield from _describe_signal(study)
    yield build_sentence(
        f"System {escape_braces(system.name)} had a Gaussian response of sigma {{}} pixels "
        "and integral {}.",
        *(system.width, round_derived_value(system.sensitivity) if system.reference_width else system.height),
    )
    yield (
        _describe_gaussian_noise(study.noise)
        if isinstance(study.noise, GaussianNoise)
        else describe_poisson_noise(study.stray_counts)
    )
    if "ideal" in study.observers:
        yield from _describe_ideal_observer(study)
    if "channelized_hotelling" in study.observers:
        yield build_sentence("The channelized observer had {} Laguerre-Gauss channels.", study.channels.count)


def _describe_signal(study: LumpyStudy) -> Iterator[Sentence]:
    variants = study.signal_variants
    centres = [", ".join(map(format_value, centre)) for centre in study.signal_centres]
    if len(variants) == 1:
        yield build_sentence(
            "The signal was a Gaussian of amplitude {} and sigma {} pixels, known to be centred at ({}).",
            *(variants[0].amplitude, variants[0].width, centres[0]),
        )
        return
    yield build_sentence(
        "The signal was a Gaussian of amplitude {} and sigma {} pixels, centred at ({}).",
        " or ".join(map(format_value, list_choices(study.signal.amplitude))),
        " or ".join(map(format_value, list_choices(study.signal.width))),
        ") or (".join(centres),
    )
    yield from describe_variants(study)


def _describe_gaussian_noise(noise: GaussianNoise) -> Sentence:
    if noise.correlation_width is not None:
        return build_sentence(
            "Noise was Gaussian with an SD of {}; a share of {} of its variance was white, and the rest had "
            "a Gaussian correlation of sigma {} pixels.",
            *(noise.sd, noise.white_fraction, noise.correlation_width),
        )
    if noise.correlation is not None:
        return build_sentence(
            "Noise was Gaussian with an SD of {} and a tabulated stationary correlation.", noise.sd
        )
    return build_sentence("Noise was white and Gaussian, with an SD of {}.", noise.sd)


def _describe_ideal_observer(study: LumpyStudy) -> Iterator[Sentence]:
    ideal = study.ideal
    if ideal.method == "metropolis":
        yield build_sentence(
            f"The ideal observer's likelihood ratio was estimated by the Metropolis chain of {_CITATION}, "
            "{}, started near the true lumps, from {} iterations after a burn-in of {}.",
            "as published" if ideal.as_published else "with its prior on the number of lumps corrected",
            *(ideal.iterations, ideal.burn_in),
        )
    else:
        yield build_sentence(
            "The ideal observer's log likelihood ratio was estimated from each image alone. Chains started "
            "at the best fits that a search found, and switched the signal and single lumps on and off along "
            "Hamiltonian trajectories (nonequilibrium candidate Monte Carlo). Bennett's estimator gave the "
            "ratio, to a target standard error of {} in at most {} steps.",
            *(ideal.target_error, ideal.budget),
        )
        if ideal.audit_every:
            yield build_sentence(
                "As an audit, the first pairs and then one pair in {} were scored again from the true lumps.",
                ideal.audit_every,
            )
    if ideal.repeats > 1:
        yield build_sentence("Each image was scored with {} chain seeds.", ideal.repeats)
