"""The fast path of encoding: types whose ordinary values are sure to come back equal.

For these, one strict validation stands in for decoding the JSON again and comparing. Whatever that validation
does not pass is not refused: it takes the careful path.
"""

from datetime import datetime, timedelta, timezone
from graphlib import CycleError, TopologicalSorter

from pydantic_core import SchemaValidator, TzInfo, core_schema

from onward.values.stored_form import Node, allows_extras, nodes, rewrite, validator_of

_PLAIN = frozenset(
    {
        *("none", "bool", "int", "float", "str", "bytes", "decimal", "uuid", "date", "datetime"),
        *("list", "tuple", "nullable", "default", "definitions", "definition-ref"),
        *("model-fields", "model-field", "typed-dict", "typed-dict-field"),
    }
)
_MINUTE = timedelta(minutes=1)


def plain_validator(stored: Node) -> SchemaValidator | None:
    """A validator that, in strict mode, passes only values that survive JSON. None if the type has none."""
    if not all(map(_is_plain, nodes(stored))) or _is_recursive(stored):
        return None
    return validator_of(rewrite(stored, _narrow))


def _is_plain(node: Node) -> bool:
    if "serialization" in node or allows_extras(node) or node.get("on_error", "raise") != "raise":
        return False
    match node["type"]:
        case "model":
            return not any(map(node.get, ("custom_init", "post_init", "generic_origin", "root_model")))
        case "dict":
            return bool(node.get("keys_schema", {}).get("type") in ("str", "int") and node.get("values_schema"))
        case "enum":
            return "missing" not in node and all(type(one.value) in (str, int) for one in node["members"])
        case "literal":
            return all(type(one) is str for one in node["expected"])
        case "list":
            return "items_schema" in node
    return node["type"] in _PLAIN


def _is_recursive(stored: Node) -> bool:
    uses = {
        definition["ref"]: [node["schema_ref"] for node in nodes(definition) if "schema_ref" in node]
        for definition in stored.get("definitions", ())
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False


def _narrow(node: Node) -> None:
    match node["type"]:
        case "model":
            node["revalidate_instances"] = "always"
        case "typed-dict":
            node["extra_behavior"] = "forbid"
        case "dict" if node["keys_schema"]["type"] == "str":
            # Any constraint makes pydantic read the key, and so notice a surrogate that it would replace.
            node["keys_schema"].setdefault("min_length", 0)
        case "default":
            node["validate_default"] = True
        case "float" | "decimal":
            node["allow_inf_nan"] = False
        case "int":
            node.setdefault("ge", -(2**63))
            node.setdefault("le", 2**63 - 1)
        case "datetime":
            inner = node.copy()
            ref = inner.pop("ref", None)
            node.clear()
            node.update(core_schema.no_info_after_validator_function(_ordinary_datetime, inner, ref=ref))


def _ordinary_datetime(value: datetime) -> datetime:
    zone = value.tzinfo
    fixed = zone is None or (isinstance(zone, timezone | TzInfo) and not zone.utcoffset(None) % _MINUTE)  # type: ignore[operator]
    if type(value) is datetime and fixed and not value.fold:
        return value
    raise ValueError("may not survive JSON")
