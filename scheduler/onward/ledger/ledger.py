"""One app's ledger: its keys, its transitions, and the versions of its flows."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec

from onward.errors import NotFoundError, UnavailableError
from onward.flows.plan import Plan
from onward.ledger import library, migration
from onward.ledger.address import Address
from onward.ledger.keys import Key
from onward.ledger.link import Command, Link
from onward.ledger.lua_plan import plan_for_lua
from onward.ledger.replication import Replicas

T = TypeVar("T")

MAX_CACHED_PLANS = 2000
_read_plan = msgspec.json.Decoder(Plan).decode


class Ledger:
    """The modules of this package are its typed wrappers; nothing outside builds a key or a command."""

    def __init__(
        self, app: str, address: Address, *, min_replicas: int | None = None, virtual_time: bool = False
    ) -> None:
        self.app = app
        self.prefix = f"{app}:"
        self.address = address
        self.link = Link(
            address, library.build(virtual_time=virtual_time), prepare=partial(migration.upgrade, prefix=self.prefix)
        )
        self.replicas = Replicas(self.link, f"{self.prefix}{Key.CONFIRM}", min_replicas)
        self.may_evict = False  # true once the server was seen not to rule it out
        self._function_prefix = f"{self.link.library.name}_"
        self._app_arguments = (b"1", f"{self.prefix}{Key.CONFIG}".encode(), b"%d" % address.db)
        self._plans: dict[str, Plan] = {}
        self.claim_prefix, self.submit_prefix = self.command("complete_and_claim"), self.command("submit")

    def command(self, transition: str, *args: Any) -> Command:
        """The command that runs a transition."""
        return (b"FCALL", (self._function_prefix + transition).encode(), *self._app_arguments, *args)

    def run(self, transition: str, *args: Any, confirmed: bool = False) -> Any:
        """Run a transition. One that is `confirmed` returns when a failover can no longer lose it."""
        return (self.replicas if confirmed else self.link).call(self.command(transition, *args))

    def ask(self, verb: str, key: str, *args: Any) -> Any:
        """A plain command on one of the app's keys."""
        return self.link.call((verb, self.prefix + key, *args))

    def upgrade_when_free(self) -> None:
        """Wait until no worker of an earlier format runs, and upgrade its data."""
        migration.upgrade_when_free(Link(self.address, self.link.library), self.prefix)

    def register(self, plan: Plan) -> None:
        """Store a version of a flow. It becomes the current one only if there is none."""
        flags = (b"1" if flag else b"" for flag in (not plan.unlisted, self.may_evict))
        self.run("register", plan.name, plan.digest, plan.json, plan_for_lua(plan), *flags)
        self.remember(plan)

    def remember(self, plan: Plan) -> None:
        """Keep a plan at hand, so that it need not be read back."""
        if len(self._plans) > MAX_CACHED_PLANS:
            self._plans.clear()
        self._plans[plan.digest] = plan

    def plan(self, digest: str) -> Plan:
        """A stored version of a flow."""
        if (plan := self._plans.get(digest)) is None:
            stored = self.ask("HGET", Key.PLANS, digest)
            if stored is None:
                raise NotFoundError(f"version {digest} of a flow is missing from Redis")
            plan = _read_plan(stored)
            plan.digest = digest
            self.remember(plan)
        return plan

    def current_plan(self, flow: str) -> Plan | None:
        """The version of a flow that the newest live release has."""
        digest = self.ask("HGET", Key.FLOWS, flow)
        return digest and self.plan(digest.decode())

    def current_plans(self) -> dict[str, Plan]:
        """Every flow's current version, by name."""
        digests = pairs(self.ask("HGETALL", Key.FLOWS))
        return {name.decode(): self.plan(digests[name].decode()) for name in sorted(digests)}


def pairs(flat: list[Any] | None) -> dict[Any, Any]:
    """A reply of alternating names and values."""
    items = iter(flat or ())
    return dict(zip(items, items, strict=True))


def patiently(call: Callable[[], T], on_wait: Callable[[UnavailableError], object]) -> T:
    """Repeat a call until Redis answers. `on_wait` hears of each failure, and may raise to give up."""
    pause = 0.05
    while True:
        try:
            return call()
        except UnavailableError as error:
            on_wait(error)
        time.sleep(pause)
        pause = min(pause * 2, 0.5)
