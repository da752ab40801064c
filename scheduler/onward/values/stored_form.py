"""Rewrite pydantic's schema of a type into the schema of its stored form.

What a model dumps is meant for the outside: it renames, adds, omits and masks. The stored form must come back
whole, so it holds every field under its own name, secrets in plain text and bytes as base64.
"""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any, cast

from pydantic import SecretBytes, SecretStr
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import (
    CoreConfig,
    PydanticSerializationUnexpectedValue,
    SchemaSerializer,
    SchemaValidator,
    core_schema,
)

from onward.values.secrets import SECRET_TYPES

Node = dict[str, Any]

# Keywords of Onward's own in a JSON schema.
READS_NOTES = "x-notes"  # whoever published the schema can read a value that has notes
ONLY_JSON = "x-json"  # takes any JSON, but unlike `Any` no other type

_CONFIG = CoreConfig(
    ser_json_bytes="base64",
    val_json_bytes="base64",
    ser_json_inf_nan="strings",
    ser_json_timedelta="iso8601",
    ser_json_temporal="iso8601",
    revalidate_instances="never",
)
# Packages whose clients build their replies without validating them.
_UNVALIDATED = ("openai", "anthropic")
_OUTWARD_ONLY = (
    "computed_fields",
    "serialization_alias",
    "serialization_exclude",
    "serialization_exclude_if",
)
_CHILDREN = frozenset(
    {
        *("schema", "definitions", "fields", "choices", "steps", "serialization", "return_schema"),
        *("items_schema", "keys_schema", "values_schema", "extras_schema", "extras_keys_schema"),
        *("lax_schema", "strict_schema", "json_schema", "python_schema", "json_schema_input_schema"),
        "arguments_schema",
    }
)


def rewrite(schema: Node, change: Callable[[Node], object]) -> Node:
    """A copy of a core schema in which `change` has edited each node in place, children first."""

    def copy(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(map(copy, part))
        if not isinstance(part, dict):
            return part
        if not _is_node(part):
            return {name: copy(child) for name, child in part.items()}
        node = {key: copy(child) if key in _CHILDREN else child for key, child in part.items()}
        change(node)
        return node

    return cast(Node, copy(schema))


def nodes(part: Any) -> Iterator[Node]:
    """Every node of a core schema, without following references."""
    if isinstance(part, dict):
        if _is_node(part):
            yield part
            part = [child for key, child in part.items() if key in _CHILDREN]
        else:
            part = list(part.values())
    if isinstance(part, list | tuple):
        for child in part:
            yield from nodes(child)


def _is_node(part: Node) -> bool:
    # The other dicts map field names or tags to nodes, and a field may be called "type".
    return isinstance(part.get("type"), str)


def validator_of(schema: Node) -> SchemaValidator:
    """Compile a rewritten schema. By default pydantic would use each model's own validator instead."""
    return SchemaValidator(cast(Any, schema), _CONFIG, _use_prebuilt=False)


def serializer_of(schema: Node, *, nan_as_null: bool = False) -> SchemaSerializer:
    """Compile a rewritten schema. By default pydantic would use each model's own serializer instead."""
    config = _CONFIG
    if nan_as_null:
        config = {**_CONFIG, "ser_json_inf_nan": "null"}
        schema = rewrite(schema, lambda node: "config" in node and node.update(config=node["config"] | config))
    return SchemaSerializer(cast(Any, schema), config, _use_prebuilt=False)


def as_stored(node: Node) -> None:
    """Make a node read and write the stored form."""
    _keep_everything(node)
    node.pop("validation_alias", None)


def as_offered(node: Node) -> None:
    """Make a node read what users offer: aliases too, but no key that a TypedDict would drop."""
    _keep_everything(node)
    if node["type"] == "typed-dict" and not allows_extras(node):
        node["extra_behavior"] = "forbid"


def as_exact(node: Node) -> None:
    """Make a node of the stored form refuse every field that it does not declare."""
    if node["type"] in ("model-fields", "dataclass-args", "typed-dict"):
        node["extra_behavior"] = "forbid"
        node.pop("extras_schema", None)
        node.pop("extras_keys_schema", None)


def allows_extras(node: Node) -> bool:
    """Whether a model, dataclass or TypedDict keeps fields that it does not declare."""
    return "allow" in (node.get("extra_behavior"), node.get("config", {}).get("extra_fields_behavior"))


def is_secret(node: Node) -> bool:
    """Whether a node is one of pydantic's secret types, known by what wraps the parsed JSON."""
    if node["type"] != "json-or-python" or node["json_schema"]["type"] != "function-after":
        return False
    wrap = node["json_schema"]["function"]["function"]
    if isinstance(wrap, type):
        return issubclass(wrap, SecretStr | SecretBytes)
    return getattr(wrap, "__qualname__", "").startswith("Secret.__get_pydantic_core_schema__")


def _keep_everything(node: Node) -> None:
    for key in (*_OUTWARD_ONLY, "revalidate_instances"):
        node.pop(key, None)
    if node["type"] in ("model", "dataclass", "typed-dict"):
        node["config"] = {**node.get("config", {}), **_CONFIG}
        if node["type"] == "model" and node["cls"].__module__.partition(".")[0] in _UNVALIDATED:
            _open_choices(node["schema"])
    elif node["type"] in ("set", "frozenset") and "serialization" not in node:
        node["serialization"] = core_schema.wrap_serializer_function_ser_schema(_in_order)
    elif node["type"] == "generator":
        node["type"] = "list"
        node.setdefault("serialization", core_schema.wrap_serializer_function_ser_schema(_as_list))
    elif is_secret(node):
        inner = node["json_schema"]["schema"]
        node["serialization"] = core_schema.plain_serializer_function_ser_schema(_reveal, return_schema=inner)


def _open_choices(fields: Node) -> None:
    """A server may know more words than its client, as for a finish reason. A single word is a union's tag."""
    inner = (one for one in nodes(fields) if one["type"] in ("model", "dataclass"))
    of_others = {id(node) for one in inner for node in nodes(one)}  # such as the user's model in a parsed reply
    for node in list(nodes(fields)):
        words = node["expected"] if node["type"] == "literal" and id(node) not in of_others else ()
        if len(words) > 1 and all(type(word) is str for word in words):
            node["type"] = "str"
            del node["expected"]


def _in_order(value: object, dump: Callable[[Any], Any]) -> object:
    # A set's order differs between processes, and a submit key compares inputs by their JSON.
    items = dump(value)
    return sorted(items, key=repr) if isinstance(items, list) else items


def _as_list(value: object, dump: Callable[[Any], Any]) -> object:
    return dump(list(value) if type(value) is tuple else value)


def _reveal(value: object) -> object:
    if isinstance(value, SECRET_TYPES):
        return value.get_secret_value()
    raise PydanticSerializationUnexpectedValue("not a secret")


class _StoredJsonSchema(GenerateJsonSchema):
    """Describes the stored form, and marks each secret as `writeOnly`."""

    def bytes_schema(self, schema: core_schema.BytesSchema) -> JsonSchemaValue:
        return {"type": "string", "format": "base64url"}

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        # Some versions of pydantic add a pattern that refuses their own "1E+3".
        number = super().decimal_schema(schema)["anyOf"][0]
        return {"anyOf": [number, {"type": "string"}], "format": "decimal"}

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchemaValue:
        return {"type": "string", "format": "duration"}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        # Schemas are stored and shown, and a default may be a secret.
        return self.generate_inner(schema["schema"])

    def json_or_python_schema(self, schema: core_schema.JsonOrPythonSchema) -> JsonSchemaValue:
        described = super().json_or_python_schema(schema)
        if schema["json_schema"]["type"] == "any":
            return {**described, ONLY_JSON: True}
        return {**described, "writeOnly": True} if is_secret(cast(Node, schema)) else described

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


def json_schema_of(stored: Node, *, has_secrets: bool) -> dict[str, Any]:
    """The JSON schema of a core schema that `as_stored` has rewritten."""
    if has_secrets:
        stored = rewrite(stored, _drop_json_schema_overrides)
    return {**_StoredJsonSchema(by_alias=False).generate(cast(Any, stored)), READS_NOTES: True}


def shape_of(stored: Node) -> str:
    """A digest of the fields, choices and bounds of a schema, which is the same in every process."""
    facts = (
        (
            *(
                node.get(key)
                for key in ("type", "name", "required", "gt", "ge", "lt", "le", "min_length", "max_length")
            ),
            sorted(node["fields"]) if isinstance(node.get("fields"), dict) else None,
            sorted(map(str, node.get("expected") or node.get("members") or ())),
        )
        for node in nodes(stored)
    )
    return hashlib.blake2b("".join(sorted(map(repr, facts))).encode(), digest_size=6).hexdigest()


def _drop_json_schema_overrides(node: Node) -> None:
    # SkipJsonSchema and WithJsonSchema would hide a secret from `mask`.
    if "metadata" in node:
        node["metadata"] = {**node["metadata"], "pydantic_js_annotation_functions": []}
