"""The tables of the study file that name a lab's own projections and phantoms.

Importing replaces each path with the content key of the arrays that were read. A study with a path always
reads the file again, and a stored study needs no file.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    Tag,
    model_serializer,
    model_validator,
)

from idealobs.studies.errors import FieldError
from idealobs.studies.spec.choices import VALUE_OR_CHOICES, Choices, list_choices
from idealobs.studies.spec.section import FilePath, Section, define_setting, format_suggestion

MAX_LABEL = 9_999_999

AttenuationUnit = Literal["per_cm", "per_mm", "per_pixel"]
RawDtype = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"
]

ContentKey = Annotated[str, Field(pattern=r"^imported-[0-9a-f]{32}$")]
"""The key of imported arrays. The pattern prevents its use as a path."""

Size = Annotated[int, Field(ge=1)]
Labels = Annotated[
    tuple[Annotated[int, Field(ge=0, le=MAX_LABEL)], ...],
    BeforeValidator(lambda labels: [labels] if isinstance(labels, int) else labels),
    Field(min_length=1),
]


def _serialize_unless_identity(text: str, info: SerializationInfo) -> str:
    return "" if (info.context or {}).get("identity") else text


class Import(Section):
    """External data: either the path of a file, or the content key of what was read from one."""

    reading_keys: ClassVar[tuple[str, ...]]
    """The keys that only control how the files are read."""

    path: FilePath | None
    content: Any
    origin: Annotated[str, PlainSerializer(_serialize_unless_identity)] = define_setting(
        "", "Filled in on import: the file that the content came from.", max_length=1000
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_path(cls, table: Any) -> Any:
        return {"path": table} if isinstance(table, str | Path) else table

    @model_validator(mode="after")
    def _check_data_source(self) -> Self:
        if self.path is None and self.content is None:
            raise FieldError("this key is required.", "path")
        if self.path is None and (keys := self._list_unapplied_keys()):
            raise FieldError(
                "this key is applied when the file is read; give path too, or undo the change.", keys[0]
            )
        return self

    def _list_unapplied_keys(self) -> list[str]:
        """Return the reading keys whose values are not those with which the content was read."""
        return [key for key in self.reading_keys if getattr(self, key) is not None]

    def with_import_result(self, **result: Any) -> Self:
        """Return a copy with the fields in `result`, and without the path and the reading keys."""
        return self.model_copy(update=dict.fromkeys(("path", *self.reading_keys)) | result)


_DefectName = Annotated[str, Field(min_length=1, max_length=200)]


class DefectChoices(Choices[_DefectName]):
    """Equally likely defects, unknown to the observer. Each is one location of the LROC results."""


class Outline(Section):
    """Metadata of an imported database, with which a study is planned without loading its arrays."""

    anatomies: Size = define_setting(..., "Number of anatomies.")
    image_shape: tuple[Size, ...] = define_setting(..., "The shape of one image.", min_length=1)
    reference_counts: dict[str, float] = define_setting(
        ..., "Each organ's mean total at unit activity, in the reference system."
    )
    defects: tuple[_DefectName, ...] | None = define_setting(
        None, "The names of the defects, if there are several.", min_length=2
    )


class Projections(Import):
    """A system's projection database, made elsewhere. A bare path stands for the whole table."""

    reading_keys: ClassVar[tuple[str, ...]] = ("defect", "patients")

    path: FilePath | None = define_setting(None, "An .npz, HDF5 or MATLAB file, or a CSV or Excel manifest.")
    defect: (
        Annotated[
            Annotated[_DefectName, Tag("a value")] | Annotated[DefectChoices, Tag("a table")],
            VALUE_OR_CHOICES,
        ]
        | None
    ) = define_setting(None, "Which array is the defect, if there are several.")
    patients: FilePath | None = define_setting(
        None, "Other projections of the same anatomies, from which the images are made."
    )
    units: Literal["counts", "counts_per_second", "arbitrary"] = define_setting(
        "counts", "What a value is at unit activity. Arbitrary units need acquisition.counts."
    )
    scan_seconds: float | None = define_setting(
        None, "What turns counts per second into counts.", unit="s", gt=0, le=1e9
    )
    reference: bool = define_setting(
        False, "Whether acquisition.counts refers to this system; by default it refers to the first."
    )
    fwhm_mm: float | None = define_setting(
        None, "Resolution at 10 cm, for the design charts.", unit="mm", gt=0
    )
    sensitivity_cpm_per_uci: float | None = define_setting(
        None, "Sensitivity, for the design charts only.", unit="cpm/uCi", gt=0
    )
    content: ContentKey | None = define_setting(None, "Filled in on import. Ignored if path is given.")
    patients_content: ContentKey | None = define_setting(
        None, "Filled in on import. Ignored if path is given."
    )
    outline: Outline | None = define_setting(None, "Filled in on import.")

    @model_validator(mode="after")
    def _check_scan_time(self) -> Self:
        if (self.units == "counts_per_second") != (self.scan_seconds is not None):
            raise FieldError('give this if, and only if, units = "counts_per_second".', "scan_seconds")
        return self

    @property
    def defect_names(self) -> tuple[str, ...]:
        """The choices of `defect`, also after the import; otherwise one name, which may be empty."""
        if self.path is None:
            return (self.outline and self.outline.defects) or ("",)
        return list_choices(self.defect or "")

    @property
    def defect_count(self) -> int:
        return len(self.defect_names)

    @property
    def counts_per_unit(self) -> float:
        return self.scan_seconds or 1.0


class Phantoms(Import):
    """Label volumes, made elsewhere, that go through our projector and collimators."""

    reading_keys: ClassVar[tuple[str, ...]] = (
        "organs",
        "other_labels",
        "defect_labels",
        "attenuation_per_cm",
        "attenuation_unit",
        "shape",
        "voxel_mm",
        "orientation",
        "dtype",
        "byte_order",
        "check_anatomy",
    )

    path: FilePath | None = define_setting(
        None, "A manifest with the columns labels, attenuation and defect, or one label volume."
    )
    organs: dict[str, Labels] | None = define_setting(
        None, "Each organ's labels.", min_length=1, max_length=100
    )
    other_labels: str | None = define_setting(
        None, 'The organ of all unlisted labels and of unlabelled tissue in a map, or "none" for no activity.'
    )
    defect_labels: Labels | None = define_setting(
        None, "The defect's labels, in the label volume or else in the defect volume."
    )
    attenuation_per_cm: dict[str, Annotated[float, Field(ge=0, le=100)]] | None = define_setting(
        None, "Attenuation by organ or by label, in place of a map.", unit="1/cm"
    )
    attenuation_unit: AttenuationUnit | None = define_setting(
        None, "The unit of the attenuation maps. XCAT writes per_pixel."
    )
    shape: tuple[Size, Size, Size] | None = define_setting(None, "Voxels along x, y and z, for raw volumes.")
    voxel_mm: tuple[float, float, float] | None = define_setting(
        None, "A voxel's size along x, y and z, in place of what the files say.", unit="mm"
    )
    orientation: str | None = define_setting(
        None,
        "Where x, y and z point, in place of what the files say. XCAT's is LPS: left, posterior, superior.",
        pattern="^[LRAPSIlrapsi]{3}$",
    )
    dtype: RawDtype | None = define_setting(
        None, "The number type of raw label volumes. By default it follows from the file size."
    )
    byte_order: Literal["little", "big"] | None = define_setting(
        None, "The byte order of raw volumes; little by default."
    )
    check_anatomy: bool | None = define_setting(
        None, "Set to false to accept organ volumes and positions outside human limits."
    )
    content: tuple[ContentKey, ...] | None = define_setting(
        None, "Filled in on import, one key per phantom. Ignored if path is given.", min_length=1
    )
    applied_keys: dict[str, str] | None = define_setting(
        None, "Filled in on import: a hash of each key with which the content was read."
    )

    def with_import_result(self, **result: Any) -> Self:
        """Return a copy with the fields in `result` and no path. The reading keys remain, as provenance."""
        return self.model_copy(update={"path": None, "applied_keys": self._hash_reading_keys()} | result)

    def _hash_reading_keys(self) -> dict[str, str]:
        return {
            key: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
            for key in self.reading_keys
            if (value := getattr(self, key)) is not None
        }

    def _list_unapplied_keys(self) -> list[str]:
        current, applied = self._hash_reading_keys(), self.applied_keys or {}
        return [key for key in self.reading_keys if current.get(key) != applied.get(key)]

    @model_serializer(mode="wrap")
    def _omit_provenance_from_identity(
        self, serialize: SerializerFunctionWrapHandler, info: SerializationInfo
    ) -> Any:
        """Keep the fingerprint of imported content independent of how its files were read."""
        table = serialize(self)
        if (info.context or {}).get("identity"):
            for key in ("applied_keys", *(self.reading_keys if self.path is None else ())):
                table.pop(key, None)
        return table

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if self.path is not None and self.organs is None:
            raise FieldError(
                "this key is required; give each organ's labels, as in heart = [1, 2].", "organs"
            )
        if self.other_labels not in (None, *(choices := [*(self.organs or ()), "none"])):
            raise FieldError(
                f"no such organ; {format_suggestion(self.other_labels or '', choices)}", "other_labels"
            )
        for tissue in self.attenuation_per_cm or ():
            if tissue not in (self.organs or ()) and not re.fullmatch("[0-9]{1,7}", tissue):
                hint = format_suggestion(tissue, list(self.organs or ()))
                raise FieldError(f"neither an organ nor a label; {hint}", "attenuation_per_cm", tissue)
        organ_by_label: dict[int, str] = {}
        for organ, labels in (self.organs or {}).items():
            for label in labels:
                if organ_by_label.setdefault(label, organ) != organ:
                    raise FieldError(
                        f"label {label} is also {organ_by_label[label]}; give it once.", "organs", organ
                    )
        return self

    @model_validator(mode="after")
    def _check_orientation(self) -> Self:
        if self.orientation is not None:
            letters = set(self.orientation.upper())
            if not all(letters & set(axis) for axis in ("LR", "AP", "SI")):
                raise FieldError("use one of L and R, one of A and P, and one of S and I.", "orientation")
        return self
