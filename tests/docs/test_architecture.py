"""The architecture page names every key, transition and phase, and only files that exist."""

import re

from onward.coordinator.state import Phase
from onward.ledger.keys import Key, RunKey
from tests.support.cluster import ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text()
PACKAGE = ROOT / "scheduler" / "onward"
LUA = PACKAGE / "ledger" / "lua"


def test_it_has_every_key_transition_and_phase():
    keys = [key if key.startswith(":") else f"`{key}" for key in (*Key, *RunKey)]
    words = [*(file.stem for file in (LUA / "transitions").iterdir()), *filter(None, Phase)]
    assert [name for name in (*keys, *(f"`{word}`" for word in words)) if name not in PAGE] == []


def test_the_files_that_it_names_exist():
    named = set(re.findall(r"`([\w/]+\.(?:py|lua))`", PAGE))
    folders = (ROOT, PACKAGE, LUA, LUA / "transitions")
    assert len(named) > 30
    assert [name for name in named if not any((folder / name).exists() for folder in folders)] == []
