"""A study of users' own object models. It names them, and never contains code."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from idealobs.studies.errors import FieldError
from idealobs.studies.spec.section import Section, define_setting
from idealobs.studies.spec.study import Study, System
from idealobs.studies.store.array_store import CODE_PREFIX


class ParametricBackground(Section):
    """Each system's model defines the objects."""

    kind: Literal["parametric"] = define_setting("parametric", "The kind of background.")


class ParametricSystem(System):
    """A `ParametricModel`, from an installed package or from Python."""

    model: str | None = define_setting(None, "The name under which an installed package registers it.")
    code: str | None = define_setting(
        None, "The key under which Python stored it.", pattern=f"^{CODE_PREFIX}[0-9a-f]{{32}}$"
    )
    digest: str | None = define_setting(None, "A hash of sample images, which is filled in on submission.")

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if (self.model is None) == (self.code is None):
            raise FieldError("give the name of an installed parametric model, and no code.", "model")
        return self


class ParametricStudy(Study):
    """Detecting a signal in objects whose parameters are unknown."""

    kind: ClassVar[str] = "parametric"

    background: ParametricBackground = define_setting(..., "The random object.")
    systems: Sequence[ParametricSystem] = define_setting(..., "The designs to compare.", min_length=1)
