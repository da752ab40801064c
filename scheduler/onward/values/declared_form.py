"""pydantic's schema of an annotation, made complete, and checked for parts that JSON can never carry."""

import dataclasses
from collections import abc
from typing import Any, cast, get_type_hints

from pydantic import ConfigDict, TypeAdapter
from pydantic_core import core_schema

from onward.values.stored_form import Node, nodes, rewrite
from onward.values.type_names import generic_parts

LateFields = dict[type, dict[str, Any]]

_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)
_NEVER_JSON = {"callable": "a function is not data", "is-subclass": "a class is not data"}
_PARSING = ("function-before", "function-wrap", "function-plain")
_CLASSES = ("model", "dataclass", "typed-dict")
_ABSENT = object()


def declared_schema(annotation: Any) -> tuple[Node, LateFields]:
    """The core schema, and the types of the `init=False` fields of its dataclasses, which pydantic leaves out."""
    _refuse_generators(annotation)
    late: LateFields = {}
    while True:
        # One schema for them all, so that they share their definitions.
        wanted = [(cls, name, hint) for cls, hints in late.items() for name, hint in hints.items()]
        whole, (root, *others) = _schemas([annotation, *(hint for _, _, hint in wanted)])
        found = {node["cls"] for node in nodes(whole) if node["type"] == "dataclass"} - late.keys()
        late |= {cls: _late_hints(cls) for cls in found}
        if not any(late[cls] for cls in found):
            break
    schema = {**whole, "schema": root} if whole["type"] == "definitions" else root
    if wanted:
        schemas = {(cls, name): one for (cls, name, _), one in zip(wanted, others, strict=True)}
        schema = rewrite(schema, lambda node: _add_late_fields(node, late, schemas))
    if reason := _Check(schema).fault(schema):
        raise TypeError(reason)
    return schema, {cls: hints for cls, hints in late.items() if hints}


def _schemas(annotations: list[Any]) -> tuple[Node, list[Node]]:
    # Inside a tuple, a type that has settings of its own takes the adapter's too.
    adapter: TypeAdapter[Any] = TypeAdapter(cast(Any, tuple)[tuple(annotations)], config=_ANY_CLASS)
    if not adapter.pydantic_complete:
        adapter.rebuild()
    whole = cast(Node, adapter.core_schema)
    return whole, (whole["schema"] if whole["type"] == "definitions" else whole)["items_schema"]


def _refuse_generators(annotation: Any) -> None:
    origin, arguments = generic_parts(annotation)
    if origin in (abc.Generator, abc.Iterator, abc.AsyncGenerator, abc.AsyncIterator, abc.AsyncIterable):
        raise TypeError("an iterator can be read only once, so declare an Iterable or a list")
    if isinstance(annotation, int | float):
        raise TypeError("it is not a type")
    for argument in arguments:
        if generic_parts(argument)[1] or isinstance(argument, type):
            _refuse_generators(argument)


def _late_hints(cls: type) -> dict[str, Any]:
    """A field whose type is not data, such as a lock, is left for `__post_init__` to make again."""
    names = [field.name for field in dataclasses.fields(cls) if not field.init]
    try:
        hints = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True) if names else {}
    except NameError:
        hints = {field.name: field.type for field in dataclasses.fields(cls) if not isinstance(field.type, str)}
    hints = {name: hints.get(name, Any) for name in names}
    return {name: hint for name, hint in hints.items() if not _Check(whole := _schemas([hint])[0]).fault(whole)}


def _add_late_fields(node: Node, late: LateFields, schemas: dict[tuple[type, str], Node]) -> None:
    if node["type"] != "dataclass":
        return
    cls, arguments = node["cls"], node["schema"]
    while arguments["type"] != "dataclass-args":
        arguments = arguments["schema"]
    known = {field["name"]: field for field in arguments["fields"]}
    for name in late[cls]:
        if name not in known:
            schema = core_schema.with_default_schema(cast(Any, schemas[cls, name]), default_factory=lambda: _ABSENT)
            known[name] = cast(Node, core_schema.dataclass_field(name, schema, kw_only=True))
        known[name]["init"] = True
    node["fields"] = [name for name in node["fields"] if name in known]
    if len(known) > len(arguments["fields"]):
        inner = {**arguments, "fields": list(known.values())}
        arguments.clear()
        arguments.update(core_schema.no_info_after_validator_function(_without_absent, cast(Any, inner)))


def _without_absent(validated: tuple[dict[str, Any], Any]) -> tuple[dict[str, Any], Any]:
    return {name: part for name, part in validated[0].items() if part is not _ABSENT}, validated[1]


class _Check:
    """Finds a part of a schema that no value of it could cross with."""

    def __init__(self, schema: Node) -> None:
        self._definitions = {one["ref"]: one for one in schema.get("definitions", ())}
        self._known: dict[tuple[str, frozenset[str]], str | None] = {}

    def fault(self, node: Node, above: frozenset[str] = frozenset()) -> str | None:
        """`above` says what the nodes around this one provide."""
        kind = node["type"]
        above |= {"parser"} if kind in _PARSING or node.get("custom_init") else set()
        above |= {"serializer"} if "serialization" in node else set()
        above |= {"class"} if kind in _CLASSES else {"default"} if kind == "default" else set()
        if {"parser", "serializer"} <= above:
            return None
        if kind in _NEVER_JSON:
            return _NEVER_JSON[kind]
        if kind == "is-instance":
            return self._unknown_class(node["cls"], above)
        if kind in ("enum", "literal") and not {"default", "parser"} & above and not any(map(_is_json, _choices(node))):
            return "none of its values can be told from its JSON; give an enum text or numbers, as a StrEnum has"
        if kind == "definition-ref":
            if (key := (node["schema_ref"], above)) not in self._known:
                self._known[key] = None
                self._known[key] = self.fault(self._definitions[key[0]], above)
            return self._known[key]
        if kind == "dataclass-field" and node.get("init_only"):
            is_given = node["schema"]["type"] == "default" or {"parser", "serializer"} & above
            return None if is_given else f"the InitVar {node['name']} is not kept, so it needs a default"
        faults = [self.fault(child, above - {"default"} if kind in _CLASSES else above) for child in _read(node)]
        # A library's class may offer a choice, such as text or an open file, of which only some can cross.
        return None if kind == "union" and "class" in above and not all(faults) else next(filter(None, faults), None)

    def _unknown_class(self, cls: Any, above: frozenset[str]) -> str | None:
        is_json = isinstance(cls, type) and issubclass(cls, str | int | float | list | dict)
        if "default" in above or (is_json and ("parser" in above or cls.__module__ == "builtins")):
            return None
        lack = " and ".join(
            word for word, has in (("a serializer", "serializer"), ("a validator", "parser")) if has not in above
        )
        return f"{getattr(cls, '__name__', cls)} needs {lack} for pydantic"


def _choices(node: Node) -> list[object]:
    if node["type"] == "literal":
        return list(node["expected"])
    return [None] if "missing" in node else [member.value for member in node["members"]]


def _is_json(value: object) -> bool:
    return isinstance(value, str | int | float | list | dict | None)


def _read(node: Node) -> list[Node]:
    """The children that reading JSON goes through."""
    children: list[Node] = node.get("steps", [])[:1]
    for key in (
        "schema",
        "json_schema",
        "lax_schema",
        "keys_schema",
        "values_schema",
        "items_schema",
        "choices",
        "fields",
    ):
        held = node.get(key, [])
        if isinstance(held, dict):
            held = [held] if isinstance(held.get("type"), str) else list(held.values())
        children += [one[0] if isinstance(one, tuple) else one for one in held if not isinstance(one, str)]
    return children
