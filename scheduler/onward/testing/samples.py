"""Made-up values, for an input or a write's receipt that the caller has not given."""

import json
import math
from typing import Any

from onward.errors import InputError
from onward.values.arguments import Arguments
from onward.values.codec import Codec

_TEXTS = {
    "base64url": "AA==",
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:00:00Z",
    "decimal": "1",
    "duration": "PT1S",
    "email": "sample@example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "time": "09:00:00",
    "uri": "https://sample.invalid/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
}
_ITEMS = 2  # so that one item of a map can fail and another succeed


def sample(codec: Codec[Any] | Arguments, remedy: str) -> bytes:
    """The stored form of a value that fits the codec. Raises `InputError`, ending in `remedy`, if none is found."""
    schema = codec.schema()
    try:
        return codec.normalise(json.dumps(_Sampler(schema).of(schema)).encode())
    except (InputError, RecursionError) as error:
        raise InputError(f"no valid value could be made up ({error}); {remedy}") from None


class _Sampler:
    def __init__(self, root: dict[str, Any]) -> None:
        self._definitions = root.get("$defs", {})
        self._inside: list[str] = []

    def of(self, schema: Any, index: int = 0) -> object:
        """A value for a schema. `index` tells the items of a list apart."""
        if not isinstance(schema, dict):
            return None
        if "const" in schema:
            return schema["const"]
        if listed := schema.get("examples") or schema.get("enum"):
            return listed[index % len(listed)]
        if "$ref" in schema:
            self._inside.append(schema["$ref"])
            value = self.of(self._definitions[schema["$ref"].rpartition("/")[2]], index)
            self._inside.pop()
            return value
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self.of(min(choices, key=lambda one: (self._recurs(one), one.get("type") == "null")), index)
        match schema.get("type"):
            case "object":
                return {name: self.of(schema["properties"][name], index) for name in schema.get("required", ())}
            case "array":
                return self._array(schema)
            case "string":
                text = f"sample{index + 1}".rjust(schema.get("minLength", 0), "x")
                return _TEXTS.get(schema.get("format", ""), text[-schema.get("maxLength", 0) :])
            case "integer" | "number":
                return _number(schema, index + 1)
            case "boolean":
                return True
        return None

    def _recurs(self, schema: Any) -> bool:
        return isinstance(schema, dict) and schema.get("$ref") in self._inside

    def _array(self, schema: dict[str, Any]) -> list[object]:
        if "prefixItems" in schema:
            return [self.of(part) for part in schema["prefixItems"]]
        wanted = 0 if self._recurs(schema.get("items")) else _ITEMS
        count = min(max(wanted, schema.get("minItems", 0)), schema.get("maxItems", math.inf))
        return [self.of(schema.get("items"), index) for index in range(int(count))]


def _number(schema: dict[str, Any], wanted: float) -> float:
    low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    state = schema.get("multipleOf", 1)
    for candidate in (wanted * state, low, low + state, high, high - state):
        is_excluded = candidate in (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
        if math.isfinite(candidate) and low <= candidate <= high and not is_excluded:
            return float(candidate) if schema["type"] == "number" else int(candidate)
    return float(low + high) / 2
