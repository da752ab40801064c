"""The list of runs, one run, a map's items, and Flower's page of an attempt."""

import contextlib
import re
from typing import Any

from tornado.web import HTTPError, authenticated

from onward.admin.inner import runtime_of
from onward.agents import rounds_of
from onward.client.describing import scrubbed
from onward.client.report import snapshot_of
from onward.errors import NotFoundError
from onward.ledger.records import to_json
from onward.ledger.submission import RUN_ID_PATTERN
from onward.runtime.attempt_context import run_of_attempt
from onward.web import graph
from onward.web.flower_parts import ApiHandler, TaskHandler
from onward.web.page import Page
from onward.web.timeline import timeline

PAGE_SIZE = 50
_RUN_ID = re.compile(RUN_ID_PATTERN)
_NOTICES = {
    "cancelled": "The run is cancelled.",
    "not-cancelled": "The run had already ended.",
    "replayed": "The run was replayed.",
    "not-replayed": "There was nothing to run again.",
    "signalled": "Your answer was delivered.",
    "not-signalled": "Your answer did not count: another came first, or the time for it was over.",
}


class RunList(Page):
    """/runs"""

    async def get(self) -> None:
        flow, status, key, cursor = map(self.text, ("flow", "status", "key", "cursor"))
        since, until, runs = self.time("since"), self.time("until"), self.app.runs

        def read() -> dict[str, Any]:
            page = runs.list(flow, status, since, until, key, PAGE_SIZE, cursor)
            return {"page": page, "counts": runs.counts(flow, since, until, key), "flows": runs.flows()}

        found = await self.aside(read)
        if key and not found["page"].runs and _RUN_ID.fullmatch(key.strip()):
            with contextlib.suppress(NotFoundError):
                await self.aside(self.app.run(key.strip()).report)
                self.redirect(self.link("runs", key.strip()))
                return
        wanted = {name: self.text(name) for name in ("flow", "key", "since", "until")}
        self.show("runs", wanted=wanted, status=status and status.upper(), cursor=cursor, **found)


class RunPage(Page):
    """/runs/ID. A flow with too many steps to draw is listed a page at a time, around `step`."""

    async def get(self, run_id: str) -> None:
        self.show("run", notice=_NOTICES.get(self.text("did") or ""), **await self.aside(self._read, run_id))

    def _read(self, run_id: str) -> dict[str, Any]:
        report = self.app.run(run_id).report()
        run, plan = self.app.runs.detail(report), snapshot_of(report).plan
        views = {step.name: step for step in run.steps}
        focus = next((name for name in (self.text("step"), *run.blockers, *run.gaps) if name in views), None)
        first = list(views).index(focus) // graph.MAX_STEPS * graph.MAX_STEPS if focus else 0
        listed = run.steps[first : first + graph.MAX_STEPS]
        rounds = {step.name: self._rounds(report, step.name) for step in listed if plan.by_name[step.name].child_flows}
        return {
            "run": run,
            "plan": plan,
            "views": views,
            "first": first,
            "listed": listed,
            "rounds": rounds,
            "made_good": self.app.runs.made_good(report),
            "drawing": graph.draw(plan, views),
            "timeline": timeline(run),
        }

    def _rounds(self, report: Any, step: str) -> Any:
        return scrubbed(rounds_of(report, step), runtime_of(self.app).ledger.address)


class ItemList(Page):
    """/runs/ID/items/STEP"""

    async def get(self, run_id: str, step: str) -> None:
        failed, start = bool(self.text("failed")), self.number("start")
        page = await self.aside(self.app.runs.items, run_id, step, failed=failed, start=start, limit=PAGE_SIZE)
        self.show("items", run_id=run_id, step=step, failed=failed, start=start, page=page)


class WholeValue(Page):
    """/runs/ID/value: the input, or the value of `step`, as masked JSON."""

    async def get(self, run_id: str) -> None:
        body = await self.aside(lambda: to_json(self.app.runs.value(run_id, self.text("step"))))
        self.set_header("Content-Type", "application/json; charset=UTF-8")
        self.finish(body)


class TaskPage(TaskHandler):  # type: ignore[misc]
    """Flower's page of a task. An attempt's has a link to its run, and its root is the run itself."""

    def get(self, task_id: str) -> None:
        if (run_id := run_of_attempt(task_id)) and not self.application.knows_task(task_id):
            self.redirect(f"{self.application.root}/runs/{run_id}")
        else:
            super().get(task_id)

    def render(self, template: str, **values: Any) -> None:
        task = values.get("task")
        is_attempt = task is not None and bool(_RUN_ID.fullmatch(task.root_id or ""))
        if is_attempt:
            values["read_only"] = True  # Celery cannot revoke an attempt; the run's page can cancel it
        super().render(template, is_attempt=is_attempt, **values)


class AttemptApi(ApiHandler):  # type: ignore[misc]
    """Flower's API would report an attempt as revoked, aborted or pending, without asking anybody."""

    @authenticated
    def get(self, run_id: str) -> None:
        raise HTTPError(409, f"Celery holds no result of an attempt; use `onward runs show {run_id}`")

    @authenticated
    def post(self, run_id: str) -> None:
        raise HTTPError(409, f"Celery cannot stop an attempt; use `onward runs cancel {run_id}`")
