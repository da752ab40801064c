"""Bringing an app's data from format 1 to this one. The work is done by `lua/transitions/upgrade.lua`."""

import logging
import time

import msgspec

from onward.errors import ConfigError
from onward.flows.plan import Plan
from onward.ledger.constants import UPGRADED_FORMATS
from onward.ledger.keys import Key
from onward.ledger.link import Link
from onward.ledger.lua_plan import plan_for_lua

logger = logging.getLogger("onward")

FENCE_POLL = 0.001
WORKERS_POLL = 0.25


class OldWorkersError(ConfigError):
    """The data cannot be upgraded yet, since workers of an earlier release are using it."""


def upgrade(link: Link, prefix: str) -> None:
    """Return once the data has no earlier format. Any number of processes may do this at once, and die at any point."""
    config = prefix + Key.CONFIG
    if (link.call(("HGET", config, "format")) or b"").decode() not in UPGRADED_FORMATS:
        return
    command = ("FCALL", f"{link.library.name}_upgrade", 1, config, link.address.db)
    lua_plans: list[bytes] = []
    while reply := link.call((*command, *lua_plans)):
        lua_plans = []
        match reply:
            case [b"workers", *names]:
                raise OldWorkersError(
                    f"Redis at {link.address.label} holds data of Onward 0.1.0, which is upgraded once that release's "
                    f"workers have stopped; still running: {b', '.join(names).decode()}"
                )
            case [b"fence"]:
                time.sleep(FENCE_POLL)
            case [b"plans", *plans]:
                for digest, stored in plans:
                    lua_plans += (digest, plan_for_lua(msgspec.json.decode(stored, type=Plan)))
    logger.info("the data of Onward 0.1.0 in Redis at %s was upgraded", link.address.label)


def upgrade_when_free(link: Link, prefix: str) -> None:
    """Upgrade, after waiting for as long as workers of the earlier release run."""
    said = ""
    while True:
        try:
            return upgrade(link, prefix)
        except OldWorkersError as error:
            if str(error) != said:
                logger.warning("this worker waits: %s", said := str(error))
        time.sleep(WORKERS_POLL)
