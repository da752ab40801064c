"""Notes: what a value holds that its JSON does not show, and how to put that back after reading it.

A note is a dict, and mirrors the value that it is about:

    in, each    the notes of its parts by name or index, or one note for every item
    keys        the notes of a dict's keys, by their JSON text
    unset       the fields of a model that nobody gave
    attributes  text that a library has put on a model, such as openai's `_request_id`
    zone, fold  of a datetime or a time
    type        one of `LEAF_TYPES`, "tuple" or "dict", where the annotation would give another type
    class       the same for a model, dataclass or enum, which must be one that the annotation declares
    derived     the fields of a dataclass that only `__post_init__` sets, and whether `==` compares each
    reread      the fields of a dataclass that its `__post_init__` would set to something else

A note that does not fit the value is passed over, since it may have been written for another release.
"""

import base64
import copy
import dataclasses
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import lru_cache, partial
from operator import attrgetter
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Protocol, Union
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, RootModel, Secret
from pydantic_core import SchemaValidator, TzInfo, core_schema, to_json, to_jsonable_python

from onward.values.faults import builtin_image, find_change, parts
from onward.values.json_text import Note
from onward.values.type_names import generic_parts

LEAF_TYPES: dict[type, str] = {
    type(Path()): "path",
    UUID: "uuid",
    Decimal: "decimal",
    **{kind: kind.__name__ for kind in (datetime, date, time, timedelta, bytes, str, int, float)},
}
_PARSERS: dict[str, Callable[[Any], object]] = {
    "path": Path,
    "uuid": UUID,
    "decimal": Decimal,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": SchemaValidator(core_schema.timedelta_schema()).validate_python,
    "bytes": base64.urlsafe_b64decode,
    "str": str,
    "int": int,
    "float": float,
}
_BARE = frozenset({NoneType, bool, int, float, str, bytes, Decimal, UUID, date, timedelta})
_BUILT_IN = _BARE | {list, dict}
_FIXED_ZONES = frozenset({NoneType, timezone, TzInfo})
_FIELDS_SET = attrgetter("__pydantic_fields_set__")  # `model_fields_set` without its Python call
_ZONE_KEY = re.compile(r"[\w+-]+(/[\w+-]+)*", re.ASCII)
_DATEUTIL_ZONE = re.compile(r"tzfile\('(?:.*/zoneinfo/)?([\w+-][\w+/-]*)'\)")


class Declared(Protocol):
    """The classes of one annotation. A note can choose among these, and name nothing else."""

    def name_of(self, kind: type) -> str | None:
        """What notes call a class, if the annotation declares it."""

    def read_as(self, name: str, raw: Any, otherwise: Any) -> Any:
        """Parsed JSON as an instance of the class of that name."""

    def late_fields(self, kind: type) -> Mapping[str, Callable[[bytes], Any]]:
        """A reader for each stored field of a dataclass that has `init=False`."""


def details(value: Any) -> Note | None:
    """The note of what equality overlooks in a value: unset fields, zones and folds."""
    kind: type = type(value)
    return _detailer(kind)(value)


@lru_cache(maxsize=4096)
def _detailer(kind: Any) -> Callable[[Any], Note | None]:
    if issubclass(kind, datetime | time):
        return _clock_details
    if issubclass(kind, Secret):
        return lambda secret: details(secret.get_secret_value())
    if issubclass(kind, RootModel):
        return lambda model: details(model.root)
    if issubclass(kind, BaseModel):
        return _model_detailer(kind)
    if issubclass(kind, list | tuple | deque | set | frozenset):
        return _item_details
    if issubclass(kind, Mapping):
        return _mapping_details
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        missing = dataclasses.MISSING
        derived = {
            one.name: one.compare for one in fields if not one.init and one.default is one.default_factory is missing
        }
        return partial(_dataclass_details, [one.name for one in fields], derived)
    return lambda _: None


def _dataclass_details(names: list[str], derived: dict[str, bool], value: object) -> Note | None:
    inside = {}
    for name in names:
        if type(part := getattr(value, name, None)) not in _BARE and (note := details(part)):
            inside[name] = note
    return note_of({"in": inside, "derived": derived}) if inside or derived else None


def _clock_details(value: datetime | time) -> Note | None:
    zone = value.tzinfo
    if type(zone) in _FIXED_ZONES:
        return {"fold": 1} if value.fold else None
    key = zone.key if isinstance(zone, ZoneInfo) else (found := _DATEUTIL_ZONE.fullmatch(repr(zone))) and found[1]
    return note_of({"zone": key if key and _ZONE_KEY.fullmatch(key) else None, "fold": value.fold})


def _model_detailer(kind: type[BaseModel]) -> Callable[[BaseModel], Note | None]:
    declared = frozenset(kind.model_fields)
    is_open = kind.model_config.get("extra") == "allow"

    def detail_flat(model: BaseModel) -> Note | None:
        unset = declared - _FIELDS_SET(model)
        return {"unset": sorted(unset)} if unset else None

    def detail(model: BaseModel) -> Note | None:
        held, note = model.__dict__, {}
        if is_open or len(held) != len(declared):
            attributes = {name: part for name, part in held.items() if _is_attribute(kind, name, part)}
            note = note_of({"attributes": attributes}) or {}
            held = {str(name): part for name, part in parts(model) or ()}
        if unset := held.keys() - model.model_fields_set:
            note["unset"] = sorted(unset)
        if not _BARE.issuperset(map(type, held.values())) and (inside := _details_by_name(held.items())):
            note["in"] = inside
        return note or None

    return detail_flat if _is_flat(kind) else detail


@lru_cache(maxsize=4096)
def _is_flat(kind: type) -> bool:
    """Whether this is a model of which only its own unset fields can need a note."""
    if not issubclass(kind, BaseModel) or issubclass(kind, RootModel) or kind.model_config.get("extra") == "allow":
        return False
    hints = [generic_parts(field.annotation) for field in kind.model_fields.values()]
    return all(
        origin is Literal
        or all(isinstance(one, type) and one in _BARE for one in (inner if origin is Union else [origin]))
        for origin, inner in hints
    )


def _is_attribute(kind: type, name: str, part: object) -> bool:
    return name[:1] == "_" != name[1:2] and isinstance(part, str | None) and not hasattr(kind, name)


def _item_details(value: Any) -> Note | None:
    if _is_built_in(value, kinds := set(map(type, value))):
        return None
    kind: type = next(iter(kinds))
    if len(kinds) > 1:
        return items_note(list(map(details, _in_order(value))))
    if _is_flat(kind) and (given := list(map(_FIELDS_SET, value))).count(given[0]) == len(given):
        return items_note([details(next(iter(value)))])
    return items_note(list(map(_detailer(kind), _in_order(value))))


def _mapping_details(value: Mapping[Any, Any]) -> Note | None:
    if _is_built_in(value, {*map(type, value), *map(type, value.values())}):
        return None
    keys = {key_text(key): note for key in value if type(key) not in _BARE and (note := details(key))}
    return note_of({"keys": keys, "in": _details_by_name(value.items())})


def _is_built_in(value: object, kinds: set[type]) -> bool:
    return kinds <= _BARE or (kinds <= _BUILT_IN and builtin_image(value) is not None)


def _details_by_name(named: Iterable[tuple[object, Any]]) -> Note:
    return {key_text(name): note for name, part in named if type(part) not in _BARE and (note := details(part))}


def note_of(entries: Note) -> Note | None:
    """A note of the entries that say something."""
    return {name: entry for name, entry in entries.items() if entry} or None


def items_note(notes: list[Note | None]) -> Note | None:
    """The note of a list whose items have these notes."""
    if notes and notes.count(notes[0]) == len(notes):
        return notes[0] and {"each": notes[0]}
    return note_of({"in": {str(index): note for index, note in enumerate(notes) if note}})


def key_text(key: object) -> str:
    """A dict's key as JSON spells it."""
    return key if type(key) is str else next(iter(to_jsonable_python({key: 0}, bytes_mode="base64", fallback=str)))


def _in_order(items: Any) -> Any:
    if isinstance(items, set | frozenset):
        return sorted(items, key=lambda item: to_json(item, bytes_mode="base64", fallback=str))
    return items


def types(sent: Any, back: Any, raw: Any, declared: Declared) -> Note | None:
    """The note that gives `back`, which was read from the parsed JSON `raw`, the types that `sent` has."""
    note: Note = {}
    kind = type(sent)
    if kind is not type(back):
        if kind in LEAF_TYPES or kind in (tuple, dict):
            note = {"type": LEAF_TYPES.get(kind, kind.__name__)}
        elif name := declared.name_of(kind):
            note = {"class": name}
        back = _retyped(back, note, raw, declared)
    if kind is not type(back):
        return None
    if isinstance(sent, RootModel):
        return note | (types(sent.root, back.root, raw, declared) or {}) or None
    if parts(sent) is None or ((image := builtin_image(sent)) and image == builtin_image(back)):
        return note or None
    if isinstance(sent, list | tuple | deque | set | frozenset):
        pairs = enumerate(zip(_in_order(sent), _in_order(back), strict=False))
        return note | (items_note([types(*pair, _part(raw, at), declared) for at, pair in pairs]) or {}) or None
    note["reread"] = [
        name
        for name in declared.late_fields(kind)
        if find_change(getattr(sent, name), getattr(back, name, None), same_types=True)
    ]
    _reread(back, note["reread"], raw, declared)
    returned = {key_text(name): (name, part) for name, part in parts(back) or ()}
    note["keys"], note["in"] = {}, {}
    for key, part in parts(sent) or ():
        if (text := key_text(key)) in returned:
            if inner := types(key, returned[text][0], text, declared):
                note["keys"][text] = inner
            if inner := types(part, returned[text][1], _part(raw, text), declared):
                note["in"][text] = inner
    return note_of(note)


def _part(raw: Any, name: str | int) -> Any:
    if isinstance(name, int):
        return raw[name] if isinstance(raw, list) and name < len(raw) else None
    return raw.get(name) if isinstance(raw, dict) else None


def restore(value: Any, note: Note, raw: Any, declared: Declared) -> Any:
    """A value that was just read, with its note applied. `raw` is its parsed JSON, if the note is of types."""
    if "type" in note or "class" in note:
        value = _retyped(value, note, raw, declared)
    kind: type = type(value)
    return _restorer(kind)(value, note, raw, declared)


def _retyped(value: Any, note: Note, raw: Any, declared: Declared) -> Any:
    if "class" in note and raw is not None:
        return declared.read_as(note["class"], raw, value)
    kind = note.get("type")
    if kind == "tuple" and type(value) is list:
        return tuple(value)
    if kind == "dict" and isinstance(raw, dict):
        return value if type(value) is dict else copy.deepcopy(raw)
    if kind in _PARSERS and type(value) in LEAF_TYPES and isinstance(raw, str):
        return _PARSERS[kind](raw)
    return value


def from_raw(raw: Any) -> Any:
    """A copy of parsed JSON, for notes to change."""
    return to_jsonable_python(raw)


@lru_cache(maxsize=4096)
def _restorer(kind: Any) -> Callable[[Any, Note, Any, Declared], Any]:
    for bases, restorer in (
        (datetime | time, _restore_clock),
        (Secret, lambda secret, *rest: type(secret)(restore(secret.get_secret_value(), *rest))),
        (RootModel, _restore_root),
        (BaseModel, _restore_model),
        (list | tuple | deque | set | frozenset, _restore_items),
        (MutableMapping, _restore_mapping),
    ):
        if issubclass(kind, bases):
            return restorer
    return _restore_dataclass if dataclasses.is_dataclass(kind) else lambda value, *_: value


def _restore_clock(value: Any, note: Note, _raw: Any, _declared: Declared) -> Any:
    zoned = value.replace(fold=note.get("fold", value.fold))
    if "zone" not in note:
        return zoned
    if not _ZONE_KEY.fullmatch(note["zone"]):
        raise ValueError("its time zone is not the name of one")
    zoned = zoned.replace(tzinfo=ZoneInfo(note["zone"]))
    if isinstance(value, time):
        return zoned
    # JSON has no seconds in an offset, and old local times do.
    if value.tzinfo and abs(zoned.utcoffset() - value.utcoffset()) < timedelta(minutes=1):
        return zoned
    # The writer had other rules for the zone, and the instant counts. A zone that a validator chose stays.
    return value.astimezone(zoned.tzinfo) if isinstance(value.tzinfo, TzInfo) else value


def _restore_root(model: Any, note: Note, raw: Any, declared: Declared) -> Any:
    inner = {name: entry for name, entry in note.items() if name != "class"}
    model.__dict__["root"] = restore(model.root, inner, raw, declared)
    return model


def _restore_model(model: Any, note: Note, raw: Any, declared: Declared) -> Any:
    if "unset" in note:
        model.model_fields_set.difference_update(note["unset"])
    if "in" in note:
        for name, inner in note["in"].items():
            if name in (held := model.__dict__) or name in (held := model.model_extra or {}):
                held[name] = restore(held[name], inner, raw and _part(raw, name), declared)
    if "attributes" in note:
        model.__dict__.update(one for one in note["attributes"].items() if _is_attribute(type(model), *one))
    return model


def _restore_items(value: Any, note: Note, raw: Any, declared: Declared) -> Any:
    each, inside = note.get("each"), note.get("in", {})
    if each and each.keys() == {"unset"} and all(map(_is_flat, set(map(type, value)))):
        for given in map(_FIELDS_SET, value):
            given.difference_update(each["unset"])
        return value
    items = [
        restore(item, inner, raw and _part(raw, at), declared) if (inner := each or inside.get(str(at))) else item
        for at, item in enumerate(_in_order(value))
    ]
    if isinstance(value, tuple | frozenset):
        return getattr(type(value), "_make", type(value))(items)
    value.clear()
    (value.update if isinstance(value, set) else value.extend)(items)
    return value


def _restore_mapping(value: Any, note: Note, raw: Any, declared: Declared) -> Any:
    keys, inside = note.get("keys", {}), note.get("in", {})
    entries = [(key_text(key), key, part) for key, part in value.items()]
    value.clear()
    for text, key, part in entries:
        restored = restore(part, inside[text], _part(raw, text), declared) if text in inside else part
        value[restore(key, keys[text], text, declared) if text in keys else key] = restored
    return value


def _restore_dataclass(value: Any, note: Note, raw: Any, declared: Declared) -> Any:
    _reread(value, note.get("reread", ()), raw, declared)
    inside = note.get("in", {})
    for name, part in parts(value) or ():
        if name in inside:
            object.__setattr__(value, str(name), restore(part, inside[name], _part(raw, str(name)), declared))
    return value


def _reread(value: Any, names: Iterable[str], raw: Any, declared: Declared) -> None:
    readers = declared.late_fields(type(value))
    for name in names:
        if name in readers and isinstance(raw, dict) and name in raw:
            object.__setattr__(value, name, readers[name](to_json(raw[name])))


def without_unset(raw: Any, note: Note) -> Any:
    """Parsed JSON less the fields that its note calls unset."""
    inside = note.get("in", {})
    if isinstance(raw, list):
        return [without_unset(item, note.get("each") or inside.get(str(at), {})) for at, item in enumerate(raw)]
    if isinstance(raw, dict):
        unset = note.get("unset", ())
        return {name: without_unset(part, inside.get(name, {})) for name, part in raw.items() if name not in unset}
    return raw
