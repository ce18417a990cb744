"""Error rate and error calibration of the default sampler on new lumpy images.

    python -m benchmarks.lumpy_errors [--images N] [SETTING ...]

Each image is scored without its true centres, and compared with a reference run that starts at them. If the
lump count may be uncertain, the reference uses parallel tempering and runs until the lump count has mixed.
"""

import argparse
import math
import time
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.lumpy_cases import build_model, score_from_true_centres
from benchmarks.lumpy_tempering import MIN_RENEWAL_COUNT, compute_tempered_score
from idealobs.engine.scores import run_to_completion


class Setting(NamedTuple):
    system: str
    overrides: dict
    count_may_be_uncertain: bool = False


def _build_height_setting(height: float) -> Setting:
    overrides = {"systems.height": height, "signal.amplitude": 0.1 * math.sqrt(40 / height)}
    return Setting("A", overrides, count_may_be_uncertain=height < 40)


SETTINGS = {
    **{system: Setting(system, {}) for system in "ABC"},
    **{f"lumps={lump_count}": Setting("A", {"background.mean_lumps": lump_count}) for lump_count in (5, 60)},
    **{f"height={height}": _build_height_setting(height) for height in (0.1, 1, 4, 10, 400)},
    "lumps=100": Setting("A", {"background.field_of_view": [128, 128], "background.mean_lumps": 100}),
    "lumps=348": Setting(
        "A", {"background.field_of_view": [128, 128], "background.mean_lumps": 348, "background.width": 4}
    ),
}


def compare_with_reference(setting: Setting, case_index: int, seed: int) -> list[float]:
    """Return one case's score, error, flag and CPU seconds, then the reference score, error and renewal
    count.
    """
    model = build_model(setting.system, setting.overrides | {"seed": seed})
    cases = range(case_index, case_index + 1)
    simulated, rng = model.simulate_cases(cases), np.random.default_rng([seed, case_index])
    (image,), (true_centres,) = simulated.images, simulated.truths
    start = time.process_time()
    scores = run_to_completion(model.create_ideal_observers()[0].score_images(cases, simulated.images))
    seconds = time.process_time() - start
    if setting.count_may_be_uncertain:
        reference = compute_tempered_score(model.imaging, image, true_centres, rng, target_error=0.1)
    else:
        reference = *score_from_true_centres(model, image, true_centres, rng, target_error=0.1)[:2], 0
    return [*(array.item() for array in scores), seconds, *reference]


def format_summary_row(name: str, rows: np.ndarray) -> str:
    scores, errors, flags, seconds, references, reference_errors, renewal_counts = rows.T
    differences = np.abs(scores - references)
    criteria = [
        (differences > 0.6) & (flags == 0),
        flags != 0,
        differences <= 2 * np.hypot(errors, reference_errors),
        renewal_counts >= MIN_RENEWAL_COUNT,
    ]
    rms = math.sqrt(np.mean(differences[flags == 0] ** 2))
    percentages = " | ".join(f"{100 * is_met.mean():.1f}%" for is_met in criteria)
    return f"| {name} | {len(rows)} | {percentages} | {rms:.2f} | {1000 * seconds.mean():.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lumpy_errors", description=__doc__)
    parser.add_argument("settings", nargs="*", help=f"any of {', '.join(SETTINGS)}; all by default")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    print(
        "| setting | images | off by 0.6, unflagged | flagged | within two errors | reference "
        "mixed | RMS difference | CPU ms an image |\n" + "|---" * 8 + "|"
    )
    with threadpool_limits(1):
        for name in options.settings or SETTINGS:
            rows = [
                compare_with_reference(SETTINGS[name], case_index, options.seed)
                for case_index in range(options.images)
            ]
            print(format_summary_row(name, np.array(rows)), flush=True)


if __name__ == "__main__":
    main()
