"""The keys that every study has, whatever its background."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import tomli_w
from pydantic import ValidationError, model_validator

from idealobs.studies.control_characters import reject_control_characters
from idealobs.studies.errors import FieldError, StudyError, ValidationIssue, attach_error_source
from idealobs.studies.limits import Limit
from idealobs.studies.models.registry import get_study_class, list_model_kinds
from idealobs.studies.spec.files import read_study_file, read_toml
from idealobs.studies.spec.section import Section, define_setting, format_suggestion
from idealobs.studies.spec.sweep import Sweep, Value, apply_overrides, count_combinations, list_combinations
from idealobs.studies.spec.validation_errors import convert_validation_error
from idealobs.studies.store.array_store import compute_content_key

ObserverName = Literal["ideal", "background_known", "hotelling", "channelized_hotelling", "non_prewhitening"]

MAX_SYSTEM_NAME_LENGTH = 60

_NOT_IDENTITY = ("name", "notes", "pairs", "precision", "comparison")


class System(Section):
    """One imaging system, that is, one collimator design."""

    name: str = define_setting(
        ..., "What charts and tables call this system.", min_length=1, max_length=MAX_SYSTEM_NAME_LENGTH
    )


class Precision(Section):
    """Run to a precision: `pairs` becomes the cap."""

    width: float = define_setting(0.02, "Stop once every 95% AUC interval is narrower than this.", gt=0, lt=1)


class Channels(Section):
    """The channelized Hotelling observer's channels."""

    count: int = define_setting(10, "Number of channels; for projections, in each view.", ge=1, le=64)


class Comparison(Section):
    """The criteria for comparing designs. These settings change no score."""

    reference: str | None = define_setting(
        None, "The system whose dose the others are matched to; by default the first."
    )
    gap_tolerance: float = define_setting(
        0.01, "A database is large enough once its two bounds on the AUC are this close.", gt=0, lt=0.5
    )
    target_auc: float = define_setting(
        0.9, "The forecast reports the dose and the severity that reach this AUC.", gt=0.5, lt=1
    )
    rank_by: Literal["roc", "lroc"] = define_setting(
        "roc", "The area that names the best design. LROC needs choices for the signal's location."
    )


class Point(NamedTuple):
    """One system at one point of the sweep."""

    swept: Mapping[str, Value]
    study: "Study"
    """The equivalent standalone study, with one system and no sweep."""

    @property
    def system(self) -> str:
        return self.study.systems[0].name


class Study(Section):
    """One question, described by one study file. Each kind of background has a subclass."""

    kind: ClassVar[str]
    summary_hooks: ClassVar[str] = ""
    """The model's subclass of `SummaryHooks`, as "module:Class"; empty for the defaults."""

    name: str = define_setting(
        "Untitled study", "A title for lists and reports.", min_length=1, max_length=200
    )
    notes: str = define_setting("", "Anything worth remembering about this study.", max_length=20_000)
    seed: int = define_setting(1, "Fixes every object, image and chain.", ge=0, lt=1 << 63)
    pairs: int = define_setting(500, "Number of signal-absent cases, and of signal-present ones.", ge=2)
    observers: tuple[ObserverName, ...] = define_setting(("ideal",), "Who scores the images.", min_length=1)
    systems: Sequence[System] = define_setting(..., "The designs to compare.", role="design", min_length=1)
    sweep: Sweep = define_setting(
        {}, "Up to three keys, each with a list or a range of values.", max_length=3
    )
    precision: Precision | None = define_setting(None, "Stop early, once the intervals are narrow enough.")
    channels: Channels = define_setting(Channels(), "Channels of the channelized Hotelling observer.")
    comparison: Comparison = define_setting(Comparison(), "How the answer is judged.")

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [system.name for system in self.systems]
        observer, count = Counter(self.observers).most_common(1)[0]
        if count > 1:
            raise FieldError(f"{observer!r} appears {count} times; each must be different.", "observers")
        if self.comparison.rank_by == "lroc" and self.location_count < 2:
            raise FieldError(
                '"lroc" needs two or more choices for the signal\'s location.', "comparison", "rank_by"
            )
        if (reference := self.comparison.reference) is not None and reference not in names:
            raise FieldError(
                f"no such system; {format_suggestion(reference, names)}", "comparison", "reference"
            )
        return self

    def _check_control_characters(self) -> None:
        """Reject them in the name, the notes, system names and user-defined keys, such as organ names."""
        reject_control_characters(self.name, "name")
        reject_control_characters(self.notes, "notes", multiline=True)
        for index, system in enumerate(self.systems):
            reject_control_characters(system.name, "systems", index, "name")
        _check_table_keys(self.to_dict())

    @property
    def variant_locations(self) -> Sequence[int]:
        """The location index of each of the signal's equally likely variants."""
        return (0,)

    @property
    def location_names(self) -> Sequence[str]:
        """The display name of each possible location of the signal."""
        return ("",)

    @property
    def location_count(self) -> int:
        return len(self.location_names)

    def check_limits(self) -> None:
        """Raise `FieldError` if a size limit is exceeded. Subclasses override it; it runs on every point."""

    def describe_reduced_size(self, fraction: float) -> str:
        """Return a noun phrase for this study with `fraction` of its cached arrays."""
        return f"about {fraction:.0%} of its systems or image size"

    def list_ineffective_keys(self) -> list[str]:
        """Return the dotted keys that have no effect at this point, whether or not they are changed."""
        keys = [
            f"{table}.{key}"
            for table, section in self
            if isinstance(section, Section)
            for key in section.unused_keys
        ]
        return keys if "channelized_hotelling" in self.observers else [*keys, "channels"]

    def check_unused_keys(self) -> None:
        """Raise `FieldError` for a key without effect. Not run on stored studies, whose defaults may be
        older.
        """
        for table, section in self:
            if isinstance(section, Section):
                self._check_unused_keys_in(table, section)

    def _check_unused_keys_in(self, table: str, section: Section) -> None:
        """Raise `FieldError` for a changed or swept key of `table` that no point of the sweep uses."""
        swept = [key for key in self.sweep if key.split(".")[0] == table]
        variants = [getattr(point.study, table) for point in self.points] if swept else [section]
        unused_keys = [variant.unused_keys for variant in variants]
        for key, reason in unused_keys[0].items():
            if all(key in in_variant for in_variant in unused_keys):
                for name in swept:
                    if name.split(".")[:2] == [table, key]:
                        raise FieldError(f"{reason}; sweep another key.", "sweep", name)
                if key in section.changed_keys:
                    raise FieldError(f"{reason}; remove this key.", table, key)

    @staticmethod
    def load(source: str | Path) -> "Study":
        """Read the study file at the path `source`, or the preset of that name."""
        path, text = read_study_file(source)
        return Study.from_toml(text, path.parent, file=str(source))

    @staticmethod
    def from_toml(text: str, base_directory: Path = Path(), *, file: str = "") -> "Study":
        """Parse the study file `text`. Paths are relative to `base_directory`, and errors name `file`."""
        with attach_error_source(file):
            return Study.from_dict(read_toml(text), base_directory)

    @staticmethod
    def from_dict(settings: Mapping[str, Any], base_directory: Path = Path()) -> "Study":
        """Validate `settings`, the tables of a study file, with paths relative to `base_directory`.

        Raises `StudyError` if a setting is invalid or exceeds a limit.
        """
        study = Study.from_stored_dict(settings, base_directory)
        with attach_error_source():
            study._check_control_characters()
            Limit.PAIRS.check_amount(study.pairs, "pairs")
            points = len(study.systems) * count_combinations(study.sweep)
            Limit.POINTS.check_amount(points, "sweep" if study.sweep else "systems")
            study.check_unused_keys()
            for point_study in [point.study for point in study.points] if study.sweep else [study]:
                point_study.check_limits()
        return study

    @staticmethod
    def from_stored_dict(settings: Mapping[str, Any], base_directory: Path = Path()) -> "Study":
        """As `from_dict`, but without the limits, which may have changed since `settings` was stored."""
        background = settings.get("background")
        kind = background.get("kind") if isinstance(background, Mapping) else None
        if not isinstance(kind, str) or kind not in list_model_kinds():
            hint = format_suggestion(str(kind or ""), list_model_kinds())
            message = f"unknown kind {kind!r}" if kind else "this key is required"
            raise StudyError([ValidationIssue(("background", "kind"), f"{message}; {hint}")])
        duplicates = _find_duplicate_names(settings.get("systems"))
        try:
            study = get_study_class(kind).model_validate(
                dict(settings), context={"base_directory": base_directory}
            )
        except ValidationError as error:
            raise StudyError(convert_validation_error(error, settings) + duplicates) from None
        if duplicates:
            raise StudyError(duplicates)
        return study

    def to_dict(self) -> dict[str, Any]:
        """Return every setting, defaults included, as the tables of a study file."""
        return self.model_dump(mode="json", exclude_none=True)

    def to_toml(self) -> str:
        """Return the text of the study file, defaults included."""
        return tomli_w.dumps(self.to_dict())

    def replace(self, changes: Mapping[str, Any]) -> "Study":
        """Return a copy with `changes`, keyed by dotted name: `{"pairs": 100, "signal.width": 2}`."""
        return Study.from_dict(apply_overrides(self.to_dict(), changes))

    @property
    def fingerprint(self) -> str:
        """A hash of the settings that determine the scores."""
        identity = self.dump_identity()
        settings = {key: identity[key] for key in identity.keys() - _NOT_IDENTITY}
        return compute_content_key(
            [settings, list(self.sweep)]
        )  # The order of the swept keys numbers the points.

    @property
    def case_streams(self) -> tuple["Study", ...]:
        """This point as one study for each set of arms that score the same cases.

        The first is the principal stream, and any other is auxiliary. Streams are batched separately, so
        that a fast one does not wait for a slow one.
        """
        return (self,)

    def _dump_sweep_base(self) -> dict[str, Any]:
        """Return the tables into which the swept values are written."""
        return self.to_dict()

    @cached_property
    def points(self) -> tuple[Point, ...]:
        """Every system at every combination of the swept values."""
        shared = self._dump_sweep_base()
        for key in (*_NOT_IDENTITY, "sweep"):
            shared.pop(key, None)
        return tuple(
            Point(swept, _build_point_study(shared | {"systems": [system]}, swept))
            for system in shared["systems"]
            for swept in list_combinations(self.sweep)
        )


def _find_duplicate_names(systems: Any) -> list[ValidationIssue]:
    """Check the raw `systems`, since pydantic skips model validators once any field is invalid."""
    issues, first_indices = [], dict[str, int]()
    for index, system in enumerate(systems if isinstance(systems, list | tuple) else ()):
        name = system.get("name") if isinstance(system, Mapping) else getattr(system, "name", None)
        if isinstance(name, str) and first_indices.setdefault(name, index) != index:
            message = f"an earlier system is also named {name!r}; choose another name."
            issues.append(ValidationIssue(("systems", index, "name"), message))
    return issues


def _check_table_keys(table: Mapping[str, Any], *table_key: str) -> None:
    for name, value in table.items():
        reject_control_characters(name, *table_key)
        if isinstance(value, Mapping):
            _check_table_keys(value, *table_key, name)


def _build_point_study(settings: Mapping[str, Any], swept: Mapping[str, Value]) -> Study:
    try:
        return Study.from_stored_dict(apply_overrides(settings, swept))
    except StudyError as error:
        where = ", ".join(f"{key} = {value!r}" for key, value in swept.items())
        raise StudyError([ValidationIssue(("sweep",), f"at {where}: {error.issues[0]}")]) from None
