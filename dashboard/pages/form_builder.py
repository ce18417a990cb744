"""Generation of form fields from the JSON schema of a study class."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

from idealobs.dashboard.pages import fields
from idealobs.dashboard.pages.fields import Caption, Field, format_input
from idealobs.studies.models.registry import get_study_class
from idealobs.studies.spec.files import list_presets, read_study_file, read_toml
from idealobs.studies.spec.section import remove_unit_suffix
from idealobs.studies.spec.sweep import flatten_keys

Schema = Mapping[str, Any]
SchemaPath = tuple[str, ...]
"""A key path without list indices."""

_IMPORT_ONLY_HELP = "Filled in on import"
_CHOICES_PREFIX = "one of"
_MIN_COLLAPSED_KEYS = 3
_MULTILINE_LENGTH = 2000
_ABBREVIATIONS = {"fwhm", "lv", "sd", "auc"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def build_root_table(settings: Mapping[str, Any]) -> fields.Table:
    """Build the fields of `settings`. Invalid values and unknown keys are kept, for validation to report."""
    builder = _get_builder(settings["background"]["kind"])
    settings = {**settings, "sweep": flatten_keys(settings.get("sweep", {}))}
    root = builder.build_table(builder.schema, Caption("Study"), settings, ())
    root.fields["sweep"] = root.fields.pop("sweep")  # Last, since it refers to other keys.
    return root


class _Builder:
    def __init__(self, kind: str) -> None:
        self.schema = get_study_class(kind).model_json_schema()
        self._inheriting_keys = {
            key
            for table in self.schema["$defs"].values()
            for key, part in table.get("properties", {}).items()
            if part.get("inherits")
        }
        files = [read_toml(read_study_file(path)[1]) for path in list_presets(kind).values()]
        preset_paths = [set(_iterate_paths(file)) for file in files]
        uses = Counter(path for paths in preset_paths for path in paths)
        self._common = {path for path, count in uses.items() if 2 * count >= len(preset_paths)}

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Builder":
        return self  # Immutable, and referenced by the row factories of each copied form.

    def build_field(self, schema: Schema, caption: Caption, value: Any, path: SchemaPath) -> Field:
        variants = [variant for variant in self._iterate_variants(schema) if variant.get("type") != "null"]
        optional = len(variants) < len(list(self._iterate_variants(schema)))
        first, item = variants[0], next(self._iterate_variants(variants[0].get("items", {})))
        if "const" in first or caption.help.startswith(_IMPORT_ONLY_HELP):
            return fields.HiddenField(caption, first.get("const", value))
        if "choices" in variants[-1].get("properties", ()):
            return _build_choices_field(variants, caption, value, schema.get("default"))
        if len(variants) > 1 and any("properties" in variant for variant in variants):
            return self._build_union(variants, caption, value, path)
        if isinstance(value, str) and "path" in first.get("properties", ()):
            value = {"path": value}
        if not _has_expected_structure(value, first, item):
            return _build_raw_field(caption, value)
        if "properties" in first:
            table = self.build_table(first, caption, value or {}, path)
            table.optional, table.enabled = optional, not optional or value is not None
            return table
        if first.get("type") == "object":
            return self._build_named_rows(first["additionalProperties"], caption, value or {}, path)
        if "properties" in item:
            create_row = partial(self.build_field, item, Caption(""), path=path)
            return fields.Rows(caption, [create_row(row) for row in value or ()], create_row)
        if "enum" in item:
            checked = list(map(format_input, value or ()))
            return fields.CheckboxGroup(
                caption, checked, (*dict.fromkeys([*item["enum"], *checked]),), optional
            )
        return _build_text_field(variants, caption, value, schema.get("default"))

    def build_table(
        self, schema: Schema, caption: Caption, values: Mapping[str, Any], path: SchemaPath
    ) -> fields.Table:
        """Build a table. Optional keys at their default are collapsed, unless most presets set them."""
        parts, optional_keys = {}, []
        for key, part in schema["properties"].items():
            if part.get("default") is not None and self._inheriting_keys.intersection(path):
                part = _make_optional(part)
            value = values.get(key, part.get("default"))
            parts[key] = self.build_field(part, _build_caption(key, part), value, (*path, key))
            common = key in schema.get("required", ()) or (*path, key) in self._common
            if not common and _drop_nulls(value) == _drop_nulls(part.get("default")):
                optional_keys.append(key)
        for key in _select_collapsed_keys(parts, optional_keys) if path else optional_keys:
            parts[key].collapsed = bool(path) or isinstance(parts[key], fields.Table)
        for key in (key for key in values if key not in parts):
            parts[key] = _build_raw_field(Caption(key, "Clear this field to remove the key."), values[key])
        return fields.Table(caption, parts)

    def _build_union(self, variants: list[Schema], caption: Caption, value: Any, path: SchemaPath) -> Field:
        names = [_get_variant_name(variant) for variant in variants]
        matching = (
            name for name, variant in zip(names, variants, strict=True) if _matches_variant(value, variant)
        )
        has_kind = isinstance(value, Mapping) and "kind" in value
        selected = next(matching, str(value["kind"]) if has_kind else names[0])
        parts = {
            name: self.build_field(variant, Caption("Values"), value if name == selected else None, path)
            for name, variant in zip(names, variants, strict=True)
        }
        parts.setdefault(selected, fields.HiddenField(caption, value))  # An unknown kind.
        return fields.UnionField(caption, parts, selected)

    def _build_named_rows(
        self, schema: Schema, caption: Caption, values: Mapping[str, Any], path: SchemaPath
    ) -> Field:
        rows = fields.NamedRows(
            caption, [], partial(self.build_field, schema, Caption("Value"), path=(*path, "*"))
        )
        for name, value in values.items():
            rows.add_row(name, value)
        return rows

    def _iterate_variants(self, schema: Schema) -> Iterator[Schema]:
        """Yield the branches of the union `schema`, resolving each `$ref`."""
        if "$ref" in schema:
            yield from self._iterate_variants(self.schema["$defs"][schema["$ref"].rpartition("/")[2]])
        elif branches := schema.get("anyOf") or schema.get("oneOf"):
            for branch in branches:
                yield from self._iterate_variants(branch)
        else:
            yield schema


_get_builder = cache(_Builder)


def _make_optional(schema: Schema) -> Schema:
    """Return the schema of the same key with None as its default."""
    metadata = {name: value for name, value in schema.items() if name not in ("$ref", "type", "default")}
    return metadata | {"anyOf": [schema, {"type": "null"}]}


def _select_collapsed_keys(parts: Mapping[str, Field], optional_keys: list[str]) -> list[str]:
    """Return the `optional_keys` to collapse: none if too few or all, and never a leading file field."""
    visible = [key for key, part in parts.items() if not isinstance(part, fields.HiddenField)]
    if visible and isinstance(parts[visible[0]], fields.FileField):
        optional_keys = [key for key in optional_keys if key != visible[0]]
    collapsed = [key for key in visible if key in optional_keys]
    return collapsed if _MIN_COLLAPSED_KEYS <= len(collapsed) < len(visible) else []


def _has_expected_structure(value: Any, schema: Schema, item_schema: Schema) -> bool:
    """Return False if `schema` needs a table or a list of tables or options, and `value` is another type."""
    if value is not None and schema.get("type") == "object":
        return isinstance(value, Mapping)
    if value is not None and ("properties" in item_schema or "enum" in item_schema):
        return isinstance(value, list | tuple)
    return True


def _build_raw_field(caption: Caption, value: Any) -> fields.TextField:
    """Return a text field for a `value` that the schema does not describe, such as a table's shorthand."""
    parse = fields.parse_list if isinstance(value, list) else fields.parse_scalar
    return fields.TextField(caption, format_input(value), parse)


def _build_text_field(variants: list[Schema], caption: Caption, value: Any, default: Any) -> fields.TextField:
    first, types = variants[0], {variant.get("type") for variant in variants}
    limits = [
        f"{sign} {first[bound]:,g}" for bound, sign in _BOUNDS.items() if abs(first.get(bound, 1e9)) < 1e9
    ]
    entry = (fields.FileField if first.get("format") == "path" else fields.TextField)(
        caption._replace(limits=", ".join(limits)), format_input(value), default=format_input(default)
    )
    if "array" in types:
        entry.parse = fields.parse_list if len(types) == 1 else fields.parse_scalar_or_list
    elif types != {"string"}:
        entry.parse = fields.parse_scalar
    if options := [True, False] if types == {"boolean"} else first.get("enum"):
        texts = [""] * (default is None) + list(map(format_input, options))
        entry.options = tuple(dict.fromkeys([*texts, entry.text] if entry.text else texts))
    entry.multiline = first.get("maxLength", 0) > _MULTILINE_LENGTH
    return entry


def _build_choices_field(variants: list[Schema], caption: Caption, value: Any, default: Any) -> Field:
    """Return a field for one value or several. The last of `variants` is `Choices`."""
    choices_help = variants[-1]["properties"]["choices"]["description"]
    has_choices = isinstance(value, Mapping) and set(value) == {"choices"}
    if options := variants[0].get("enum"):
        selection = value["choices"] if has_choices else default if value is None else value
        checked = list(map(format_input, selection if isinstance(selection, list | tuple) else [selection]))
        caption = caption._replace(
            help=f"{caption.help} Tick several for equally likely values, unknown to the observer."
        )
        return fields.ChoiceCheckboxes(caption, checked, (*dict.fromkeys([*options, *checked]),), False)
    examples = {"array": "[[16, 16], [48, 48]]", "string": "anterior, inferior"}
    example = examples.get(
        variants[0].get("type", ""), "0.1, 0.2" if "exclusiveMinimum" in variants[0] else "1, 2, 3"
    )
    help_text = f'{caption.help} Or "{_CHOICES_PREFIX} {example}": {choices_help}'
    entry = _build_text_field(variants[:-1], caption._replace(help=help_text), value, default)
    if has_choices:
        entry.text = f"{_CHOICES_PREFIX} {format_input(value['choices'])}"
    entry.parse = partial(_parse_choices, entry.parse)
    return entry


def _parse_choices(parse_value: Callable[[str], Any], text: str) -> Any:
    if not text.lower().startswith(_CHOICES_PREFIX):
        return parse_value(text)
    return {"choices": fields.parse_list(text[len(_CHOICES_PREFIX) :].strip())}


def _build_caption(key: str, schema: Schema) -> Caption:
    unit = schema.get("unit", "")
    words = (remove_unit_suffix(key) if unit else key).split("_")
    label = " ".join(word.upper() if word in _ABBREVIATIONS else word for word in words)
    return Caption(label[0].upper() + label[1:], schema.get("description", "").replace("`", ""), unit)


def _get_variant_name(variant: Schema) -> str:
    if "properties" not in variant:
        return "list" if variant["type"] == "array" else str(variant["type"])
    return str(variant["properties"].get("kind", {}).get("const", variant["title"].lower()))


def _matches_variant(value: Any, variant: Schema) -> bool:
    if not isinstance(value, Mapping):
        return "properties" not in variant
    return "properties" in variant and value.get("kind") == variant["properties"].get("kind", {}).get("const")


def _drop_nulls(value: Any) -> Any:
    """Remove None values from nested mappings, since TOML has no null."""
    if isinstance(value, Mapping):
        return {key: _drop_nulls(part) for key, part in value.items() if part is not None}
    return value


def _iterate_paths(value: Any, path: SchemaPath = ()) -> Iterator[SchemaPath]:
    yield path
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _iterate_paths(part, (*path, key))
    elif isinstance(value, list):
        for part in value:
            yield from _iterate_paths(part, path)
