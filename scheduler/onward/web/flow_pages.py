"""The flows, with the queues, limits and schedules around them."""

from typing import Any

from onward.web import graph
from onward.web.page import Page

PAGE_SIZE = 20


class FlowList(Page):
    """/flows, or with `flow` only that one."""

    tab = "flows"

    async def get(self) -> None:
        self.show("flows", **await self.aside(self._read))

    def _read(self) -> dict[str, Any]:
        overview, chosen, offset = self.app.overview, self.text("flow"), self.number("offset")
        plans, flows = overview.plans(), overview.flows(chosen)
        shown = flows[offset : offset + PAGE_SIZE]
        return {
            "chosen": chosen,
            "offset": offset,
            "following": offset + PAGE_SIZE if offset + PAGE_SIZE < len(flows) else None,
            "flows": flows,
            "shown": shown,
            "plans": plans,
            "drawings": {flow.name: graph.draw(plans[flow.name]) for flow in shown},
            "max_steps": graph.MAX_STEPS,
            "queues": {queue.name: queue for queue in overview.queues()},
            "paused": overview.paused(),
            "limits": self.app.limits(),
            "breakers": self.app.breakers(),
            "schedules": self.app.schedules.list(),
            "drills": {drill.name: drill for drill in self.app.drills.results()},
        }
