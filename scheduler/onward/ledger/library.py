"""The Lua modules, joined into one Redis function library that is named after its content.

Each file of `lua/` is a module that returns what it exports, and each file of `lua/transitions/` returns one
transition. Names such as `Status.SUCCESS` and `Key.RUN` are replaced here by their values in Python, and the names
of records' fields by those under which they are stored.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from itertools import product

from onward.coordinator import state
from onward.flows import plan
from onward.ledger import constants, messages
from onward.ledger.keys import CHORE_KEYS, Field, Key, ListKind, RunKey
from onward.statuses import ANSWERED, COMPLETED, Kind, RunStatus, StepStatus

# Only these take new work from outside, so only these are refused when Redis is full.
_REFUSED_WHEN_FULL = frozenset({"submit", "trigger_schedule"})

_RULES = {
    "ANSWERED": ANSWERED,
    "COMPLETED": COMPLETED,
    "UNFINISHED": state.UNFINISHED,
    "CLEANUP_ROLES": state.CLEANUP_ROLES,
    "MUST_FINISH": {
        phase: [state.must_finish(phase, *facts) for facts in product((False, True), repeat=4)] for phase in state.Phase
    },
}
NAMESPACES: Mapping[str, Mapping[str, object]] = {
    "Status": StepStatus.__members__,
    "Role": vars(plan),
    "Const": vars(constants) | vars(messages) | _RULES | {"CHORE_KEYS": CHORE_KEYS},
    **{
        names.__name__: names.__members__
        for names in (RunStatus, Kind, state.Phase, Key, RunKey, Field, ListKind, constants.Reply)
    },
}
_NAME = re.compile(rf"\b({'|'.join(NAMESPACES)})\.([A-Z_]+)\b")
_FIELD = re.compile(rf"\b({'|'.join(state.STORED_NAMES)})\b")

# Redis offers Lua's standard library only during a call, so each module is run when it is first needed.
_LOADER = """
local loaders, modules = {}, {}
local function require(name)
  if not modules[name] then modules[name] = loaders[name]() end
  return modules[name]
end
local function register(name, flags)
  local path = 'transitions/' .. name
  redis.register_function{function_name = LIBRARY .. '_' .. name, flags = flags, callback = function(keys, args)
    require('context').begin(keys[1], args[1], name == 'upgrade')
    return require(path)(args)
  end}
end
"""


@dataclass(frozen=True)
class Library:
    """Two releases can share a server, since each calls its own library."""

    name: str
    source: str


def _literal(value: object) -> str:
    match value:
        case str():
            return "'" + re.sub(r"[^ -~]|['\\]", lambda found: f"\\{ord(found[0]):03}", value) + "'"
        case bool() | int():
            return str(value).lower()
        case frozenset():
            return _literal(dict.fromkeys(sorted(value), True))
        case dict():
            return "{" + ", ".join(f"[{_literal(key)}] = {_literal(item)}" for key, item in value.items()) + "}"
        case list() | tuple():
            return "{" + ", ".join(map(_literal, value)) + "}"
    raise TypeError(f"{value!r} has no form in Lua")


def _sources(folder: Traversable) -> Iterator[tuple[str, str]]:
    for file in sorted(folder.iterdir(), key=lambda file: file.name):
        if file.name.endswith(".lua"):
            source = _NAME.sub(lambda found: _literal(NAMESPACES[found[1]][found[2]]), file.read_text("utf-8"))
            yield file.name.removesuffix(".lua"), _FIELD.sub(lambda found: state.STORED_NAMES[found[0]], source)


@cache
def build(*, virtual_time: bool = False) -> Library:
    """The library on Redis's clock, or on the test kit's."""
    folder = resources.files(__package__) / "lua"
    modules, transitions = dict(_sources(folder)), dict(_sources(folder / "transitions"))
    virtual_clock = modules.pop("virtual_clock")
    if virtual_time:
        modules["clock"] = virtual_clock
    modules |= {f"transitions/{name}": source for name, source in transitions.items()}
    parts = [_LOADER, *(f"loaders['{name}'] = function()\n{source}end" for name, source in modules.items())]
    for name in transitions:
        parts.append(f"register('{name}', {_literal([] if name in _REFUSED_WHEN_FULL else ['allow-oom'])})")
    body = "\n".join(parts)
    name = f"onward_{hashlib.blake2b(body.encode(), digest_size=6).hexdigest()}"
    return Library(name, f"#!lua name={name}\nlocal LIBRARY = '{name}'\n{body}")
