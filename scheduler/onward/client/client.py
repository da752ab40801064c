"""An app's inner side, on which its runs, dead letters, schedules and drills all rest."""

from onward.client.waiting import Waiting
from onward.errors import NotFoundError
from onward.flows.names import nearest
from onward.flows.plan import Plan
from onward.runtime.host import Host


class Client:
    """One for each `App`. The test kit replaces `waiting`, and does the work instead of waiting for it."""

    def __init__(self, host: Host) -> None:
        self.name = host.catalog.name
        self.host = host
        self.waiting = Waiting(host)

    def before_change(self) -> Host:
        """Forget what was read ahead, and read the policy in force."""
        self.waiting.ahead.forget()
        self.host.follow_policy()
        return self.host

    def plans(self) -> dict[str, Plan]:
        """Every flow that this process has the code of, or that a worker has registered."""
        own = self.host.catalog.sound_plans()
        return dict(sorted((self.host.ledger.current_plans() | own).items()))

    def plan(self, name: str) -> Plan:
        """One flow, from this process's code or else as a worker registered it."""
        self.host.catalog.import_modules()
        graph = self.host.catalog.graphs.get(name)
        plan = graph.plan if graph else self.host.ledger.current_plan(name) if name.isprintable() else None
        if plan is None:
            hint = nearest(name, self.plans()) or "; start a worker once, which registers its flows"
            raise NotFoundError(f"app {self.name!r} has no flow or job {name!r}{hint}")
        return plan
