"""What an app's runs, dead letters, schedules and drills share in one process: its runtime and its waits."""

from onward.client.waiting import Waiting
from onward.errors import NotFoundError
from onward.flows.names import nearest
from onward.flows.plan import Plan
from onward.runtime.app_runtime import AppRuntime


class Client:
    """One for each `App`. The test kit replaces `waiting`, and does the work instead of waiting for it."""

    def __init__(self, runtime: AppRuntime) -> None:
        self.name = runtime.catalog.name
        self.runtime = runtime
        self.waiting = Waiting(runtime)

    def before_change(self) -> AppRuntime:
        """Forget what was read ahead, and read the policy in force."""
        self.waiting.ahead.forget()
        self.runtime.follow_policy()
        return self.runtime

    def plans(self) -> dict[str, Plan]:
        """Every flow that this process has the code of, or that a worker has registered."""
        own = self.runtime.catalog.sound_plans()
        return dict(sorted((self.runtime.ledger.current_plans() | own).items()))

    def plan(self, name: str) -> Plan:
        """One flow, from this process's code or else as a worker registered it."""
        self.runtime.catalog.import_modules()
        graph = self.runtime.catalog.graphs.get(name)
        plan = graph.plan if graph else self.runtime.ledger.current_plan(name) if name.isprintable() else None
        if plan is None:
            hint = nearest(name, self.plans()) or "; start a worker once, which registers its flows"
            raise NotFoundError(f"app {self.name!r} has no flow or job {name!r}{hint}")
        return plan
