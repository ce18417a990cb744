"""Write the tables of study-file.md from the spec. After changing a key, run `python docs/study_file.py`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from idealobs.studies.models.registry import get_study_class
from idealobs.studies.spec.section import Section
from idealobs.studies.spec.study import Study

PAGE = Path(__file__).with_name("study-file.md")
MARKER = "<!-- Everything below is written by study_file.py. -->\n"

_SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def render_page() -> str:
    """Return the existing introduction, followed by one table for each section class at its first use."""
    key_paths: dict[type[Section], str] = {}
    parts = ["## Every study", *_format_tables(Study, "", key_paths, set(Study.model_fields) - {"systems"})]
    for kind in ("lumpy", "anatomy"):
        model_keys = set(get_study_class(kind).model_fields) - set(Study.model_fields) | {"systems"}
        parts += [f'## `kind = "{kind}"`', *_format_tables(get_study_class(kind), "", key_paths, model_keys)]
    return PAGE.read_text(encoding="utf-8").split(MARKER)[0] + MARKER + "\n" + "\n\n".join(parts) + "\n"


def _format_tables(
    section: type[Section], key_path: str, key_paths: dict[type[Section], str], included_keys: Any = None
) -> Iterator[str]:
    fields = {
        key: field
        for key, field in section.model_fields.items()
        if (included_keys is None or key in included_keys)
        and not str(field.description).startswith("Filled in on import")
    }
    new_sections = []
    for key, field in fields.items():
        for subsection in _iterate_leaf_types(field.annotation):
            if _is_section(subsection) and subsection not in key_paths:
                key_paths[subsection] = f"{key_path}.{key}".lstrip(".")
                new_sections.append(subsection)
    rows = [_format_row(key, field) for key, field in fields.items()]
    yield "\n".join(["| key | default | values | meaning |", "|---|---|---|---|", *rows])
    for subsection in new_sections:
        description = " ".join(str(subsection.__doc__).split())
        yield f"### {subsection.__name__}\n\nAs in `{key_paths[subsection]}`. {description}"
        yield from _format_tables(subsection, key_paths[subsection], key_paths)


def _format_row(key: str, field: FieldInfo) -> str:
    leaves = list(_iterate_leaf_types(field.annotation))
    values = [f"[{leaf.__name__}](#{leaf.__name__.lower()})" for leaf in leaves if _is_section(leaf)]
    values += [f"`{leaf}`" for leaf in leaves if isinstance(leaf, str)]
    for constraint in field.metadata:
        bounds = {sign: getattr(constraint, name, None) for name, sign in _SIGNS.items()}
        values += [
            f"{sign} {bound:,g}" for sign, bound in bounds.items() if bound is not None and abs(bound) < 1e9
        ]
    unit = f" ({field.json_schema_extra['unit']})" if field.json_schema_extra["unit"] else ""
    return f"| `{key}`{unit} | {_format_default(field)} | {', '.join(values)} | {field.description} |"


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    all_defaults = isinstance(field.default, Section) and not field.default.model_fields_set
    if all_defaults or field.default in (None, {}, ""):
        return ""
    return f"`{_format_toml_value(to_jsonable_python(field.default, exclude_none=True))}`"


def _format_toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_format_toml_value(part)}" for key, part in value.items()) + " }"
    return json.dumps(value)


def _iterate_leaf_types(annotation: Any) -> Iterator[Any]:
    """Yield the classes and `Literal` values nested in `annotation`."""
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    elif get_origin(annotation) is None:
        yield annotation
    else:
        for argument in get_args(annotation):
            yield from _iterate_leaf_types(argument)


def _is_section(leaf: Any) -> bool:
    return isinstance(leaf, type) and issubclass(leaf, Section)


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
