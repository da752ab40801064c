"""Keep secret fields and passwords out of pages, events, errors and logs."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Final
from urllib.parse import quote, quote_plus

from pydantic import Secret, SecretBytes, SecretStr
from pydantic_core import from_json

from onward.errors import InputError
from onward.outcomes import Outcome
from onward.values.faults import parts
from onward.values.json_text import unpack

MASK: Final = "**********"
SECRET_TYPES: Final = (SecretStr, SecretBytes, Secret)

Schema = dict[str, Any]

# Up to the last "@" of the authority, since people leave one unescaped in a password. A "/" may be in one
# too, unless what comes before it is a port.
_URL_PASSWORD = re.compile(r"(://[^\s:/\[]{0,256}:)(?:[^\s/]{1,1024}|(?!\d+/)[^\s@]{1,1024})@")
_PASSWORD_PARAMETER = re.compile(r"""((?:password|passwd|pwd)=)(?:'[^'\n]*'|"[^"\n]*"|[^\s&'"]+)""", re.I)


def mask(schema: Schema, data: bytes) -> object:
    """Parse stored JSON, with `MASK` in place of each field that the schema marks as secret."""
    about, plain = unpack(data)
    schema = about.secrets or schema
    try:
        value = from_json(plain)
    except ValueError as error:
        raise InputError(f"the stored value is not JSON: {error}") from None
    return _masked(value, [schema], schema) if _mentions_secret(schema) else value


def _is_secret(schema: Schema) -> bool:
    return schema.get("writeOnly") is True or schema.get("format") == "password"


def _mentions_secret(part: object) -> bool:
    if isinstance(part, dict):
        return _is_secret(part) or any(map(_mentions_secret, part.values()))
    return isinstance(part, list) and any(map(_mentions_secret, part))


def alternatives(schemas: Iterable[object], root: Schema) -> list[Schema]:
    """Every schema that might describe a value. A secret in any branch of a union masks it."""
    found: dict[int, Schema] = {}
    pending = list(schemas)
    while pending:
        schema = pending.pop()
        if not isinstance(schema, dict) or id(schema) in found:
            continue
        found[id(schema)] = schema
        for keyword in ("anyOf", "oneOf", "allOf"):
            pending += schema.get(keyword, ())
        if "$ref" in schema:
            target = root
            for name in schema["$ref"].split("/")[1:]:
                target = target.get(name, {})
            pending.append(target)
    return list(found.values())


def _masked(value: object, candidates: Iterable[object], root: Schema) -> object:
    schemas = alternatives(candidates, root)
    if value is None or not schemas:
        return value
    if any(_is_secret(schema) or _embeds_secret(schema) for schema in schemas):
        return MASK
    if isinstance(value, list):
        return [_masked(item, item_schemas(schemas, index), root) for index, item in enumerate(value)]
    if isinstance(value, dict):
        keys = alternatives((schema.get("propertyNames") for schema in schemas), root)
        hide_keys = any(map(_is_secret, keys))
        return {
            f"{MASK}{index}" if hide_keys else name: _masked(part, field_schemas(schemas, name), root)
            for index, (name, part) in enumerate(value.items())
        }
    return value


def _embeds_secret(schema: Schema) -> bool:
    """Whether this is JSON inside a string, with a secret in it or a reference that may lead to one."""
    content = schema.get("contentSchema")
    return content is not None and (_mentions_secret(content) or "$ref" in str(content))


def item_schemas(schemas: list[Schema], index: int) -> Iterator[object]:
    """What each of the schemas says of one item of a list."""
    for schema in schemas:
        leading = schema.get("prefixItems", ())
        yield leading[index] if index < len(leading) else schema.get("items")


def field_schemas(schemas: list[Schema], name: str) -> Iterator[object]:
    """What each of the schemas says of one field of an object."""
    for schema in schemas:
        if name in schema.get("properties", ()):
            yield schema["properties"][name]
        else:
            yield schema.get("additionalProperties")
            yield from schema.get("patternProperties", {}).values()


def secrets_in(value: object) -> list[str]:
    """The plain texts of the secrets inside a decoded value."""
    texts: dict[str, None] = {}
    seen: set[tuple[int, bool]] = set()
    pending = [(value, False)]
    while pending:
        part, secret = pending.pop()
        if isinstance(part, SECRET_TYPES):
            pending.append((part.get_secret_value(), True))
        elif isinstance(part, Outcome):
            pending += [(part.value, secret)] if part.has_value else []
        elif (inside := parts(part)) is not None:
            if (id(part), secret) not in seen:
                seen.add((id(part), secret))
                for name, inner in inside:
                    pending += [(name, False), (inner, secret)]
        elif secret and isinstance(part, bytes):
            texts[part.decode(errors="replace")] = texts[repr(part)[2:-1]] = None
        elif secret and part is not None and not isinstance(part, bool):
            texts[str(part)] = None
    return [text for text in texts if text]


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the given texts, also in their quoted and escaped forms, and any password in a URL."""
    forms = {form for secret in secrets if secret for form in _spellings(secret) if form in text}
    if forms:
        # One pass, longest first: a secret may hold another, or a piece of the mask.
        text = re.sub("|".join(map(re.escape, sorted(forms, key=len, reverse=True))), MASK, text)
    if "://" in text:
        text = _URL_PASSWORD.sub(rf"\1{MASK}@", text)
    lowered = text.lower()
    if "password=" in lowered or "passwd=" in lowered or "pwd=" in lowered:
        text = _PASSWORD_PARAMETER.sub(rf"\1{MASK}", text)
    return text


def _spellings(secret: str) -> tuple[str, ...]:
    raw = secret.encode(errors="backslashreplace")
    escaped = (repr(secret)[1:-1], repr(raw)[2:-1], json.dumps(secret)[1:-1])
    return (secret, *escaped, quote(raw), quote(raw, safe=""), quote_plus(raw))
