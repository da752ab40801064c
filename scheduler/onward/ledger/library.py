"""The Lua sources, joined into one Redis function library that is named after its content."""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib import resources

# Each file may use what the ones before it define.
_SOURCES = (
    "call", "records", "messages", "graph", "flush", "submit", "limits", "settle", "dispatch", "exchange",
    "recover", "stage", "commit", "sweep", "beat", "configure", "schedules",
)  # fmt: skip


@dataclass(frozen=True)
class Library:
    """Two releases can share a server, since each calls its own library."""

    name: str
    source: str


@cache
def build(*, virtual_time: bool = False) -> Library:
    """The library on Redis's clock, or on the test kit's."""
    folder = resources.files(__package__) / "lua"
    files = ("virtual_clock" if virtual_time else "clock", *_SOURCES)
    body = "\n".join((folder / f"{file}.lua").read_text("utf-8") for file in files)
    name = f"onward_{hashlib.blake2b(body.encode(), digest_size=6).hexdigest()}"
    return Library(name, f"#!lua name={name}\nlocal LIBRARY = '{name}'\n{body}")
