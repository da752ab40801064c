"""What a person can do to a run from its page."""

from dataclasses import dataclass, replace
from typing import Any

from onward.admin.inner import runtime_of
from onward.client import operating
from onward.client.operating import ReplayRequest
from onward.client.report import Report, plan_of, snapshot_of, state_of, tally_of
from onward.conflicts import CONFLICT_PREFIX
from onward.errors import NOTHING, InputError, ReplayError
from onward.flows.plan import RECONCILE
from onward.web.page import Page

MAX_QUESTIONS = 50


class Cancel(Page):
    """/runs/ID/cancel"""

    async def post(self, run_id: str) -> None:
        done = await self.aside(self.app.run(run_id).cancel)
        self.redirect(self.link("runs", run_id, did="cancelled" if done else "not-cancelled"), status=303)


class Signal(Page):
    """/runs/ID/signal: a signal's value as JSON, or for the conflict on `claim` an `artifact` or `keep`."""

    async def post(self, run_id: str) -> None:
        if (claim := self.text("claim")) is not None:
            name, value = f"{CONFLICT_PREFIX}{claim}", {"keep": True} if self.text("keep") else self.text("artifact")
        else:
            name, value = self.text("name") or "", self.json("value", "the signal's value")
        done = await self.aside(self.app.run(run_id).signal, name, value, by=self.operator)
        self.redirect(self.link("runs", run_id, did="signalled" if done else "not-signalled"), status=303)


@dataclass(frozen=True)
class Question:
    """Whether an uncertain write happened. `optional` if the step can find that out, or need not know."""

    name: str
    type: str
    optional: bool


class Replay(Page):
    """/runs/ID/replay: first what would run again, then the replay itself."""

    async def get(self, run_id: str) -> None:
        self.show("replay", **await self.aside(self._preview, run_id))

    async def post(self, run_id: str) -> None:
        if self.text("preview"):
            await self.get(run_id)
            return
        done = await self.aside(self._replay, run_id)
        self.redirect(self.link("runs", run_id, did="replayed" if done else "not-replayed"), status=303)

    def _replay(self, run_id: str) -> bool:
        report = self.app.run(run_id).report()
        self._apply(run_id, self._replay_request(self._questions(report)))
        return snapshot_of(self.app.run(run_id).report()).head.replays > snapshot_of(report).head.replays

    def _preview(self, run_id: str) -> dict[str, Any]:
        report = self.app.run(run_id).report()
        questions, steps, problem = self._questions(report), [], None
        try:
            request = self._replay_request(questions)
            unanswered = {question.name: NOTHING for question in questions if not question.optional}
            steps = self._apply(run_id, replace(request, resolve={**unanswered, **request.resolve}, dry_run=True))
        except (InputError, ReplayError) as error:
            problem = str(error)
        schemas = snapshot_of(report).plan.schemas
        return {"report": report, "schemas": schemas, "questions": questions, "steps": steps, "problem": problem}

    def _apply(self, run_id: str, request: ReplayRequest) -> list[str]:
        runtime_of(self.app).follow_policy()
        return operating.replay(runtime_of(self.app), run_id, request)

    def _replay_request(self, questions: list[Question]) -> ReplayRequest:
        resolve: dict[str, object] = {}
        for name in (question.name for question in questions):
            if (answer := self.text(f"happened:{name}")) == "no":
                resolve[name] = NOTHING
            elif answer == "yes":
                resolve[name] = self.json(f"value:{name}", f"the value of {name}")
        corrected = self.json("input", "the corrected input") if (self.text("input") or "").strip() else NOTHING
        return ReplayRequest(self.text("from_step"), corrected, resolve, self.operator)

    def _questions(self, report: Report[Any]) -> list[Question]:
        questions = []
        for step in report.steps.values():
            if not state_of(step).write_uncertain:
                continue
            names = [step.name]
            if plan_of(step).is_map:
                page = self.app.runs.items(report, step.name, failed=True, limit=MAX_QUESTIONS)
                items = [f"{step.name}[{item.index}]" for item in page.items if item.uncertain]
                names = items if len(items) == tally_of(step).write_uncertain else names
            optional = RECONCILE in plan_of(step).handlers or plan_of(step).idempotent
            questions += [Question(name, plan_of(step).type, optional) for name in names]
        return questions
