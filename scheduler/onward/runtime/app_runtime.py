"""What one process knows of an app: its code, its settings, its ledger and the policy in force."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from onward.coordinator.overrides import under
from onward.flows.catalog import Catalog
from onward.flows.plan import Plan
from onward.ledger.address import parse_url
from onward.ledger.config import Config, read_config
from onward.ledger.ledger import MAX_CACHED_PLANS, Ledger
from onward.settings import Settings, find_url, read_settings

STANDARD_QUEUES = ("default", "fallback", "compensation")


class Policy:
    """One revision of the configuration, and whatever was worked out from it."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.revision = config.revision.encode()
        self._overrides = config.overrides
        self._plans: dict[str, Plan] = {}
        self.bound_handlers: dict[tuple[str, str, str, bool], Any] = {}

    def applied_to(self, plan: Plan) -> Plan:
        """The plan with the policy file's and the live settings in place."""
        if (changed := self._plans.get(plan.digest)) is None:
            if len(self._plans) > MAX_CACHED_PLANS:
                self._plans.clear()
            changed = self._plans[plan.digest] = under(plan, self._overrides)
        return changed


class AppRuntime:
    """Nothing is read or connected before it is first needed."""

    def __init__(self, catalog: Catalog, url: str | None) -> None:
        self.catalog = catalog
        self.url = url
        self.policy = Policy(Config())
        self.intercept: Callable[[Any, Callable[..., Any]], Callable[..., Any]] | None = None
        """The test kit's way in: given an attempt and its function, the function to call instead."""

    @cached_property
    def settings(self) -> Settings:
        """The environment's settings."""
        return read_settings()

    @cached_property
    def ledger(self) -> Ledger:
        """The app's state in Redis."""
        address = parse_url(self.url or find_url(self.settings))
        return Ledger(self.catalog.name, address, min_replicas=self.settings.min_replicas)

    def follow_policy(self, revision: bytes | None = None) -> Policy:
        """Read the policy again, unless `revision` shows that it has not changed."""
        if revision != self.policy.revision:
            config = read_config(self.ledger)
            if config.revision != self.policy.config.revision:
                self.policy = Policy(config)
        return self.policy

    def all_queues(self) -> list[str]:
        """Every queue that the app's code uses, or that policy sends work to."""
        plans = [graph.compile() for graph in self.catalog.graphs.values()]
        used = {queue for plan in plans for queue in plan.queues | self.policy.applied_to(plan).queues}
        return [*STANDARD_QUEUES, *sorted(used - set(STANDARD_QUEUES))]
