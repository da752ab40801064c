"""The documented rules, read a second time: how a run of a shape must end. It shares no code with the coordinator.

It walks the steps in order, and takes every repair to be finished before the next step looks.
"""

from dataclasses import dataclass, field

from tests.behaviour.random_flows.shapes import value_of

ANSWERED = ("SUCCESS", "DEGRADED", "COMPENSATED")


class RunFails(Exception):
    pass


@dataclass
class End:
    """How a step or an item ends. No handler of a shape returns `None`, so that stands for no value."""

    status: str
    value: object = None
    trusted: bool = False
    items: "list[End] | None" = None
    enough: bool = True
    doubted: bool = False  # not taken, on the word of something untrusted

    @property
    def keeps_trust(self):
        return self.trusted or (self.status == "NOT_TAKEN" and not self.doubted)


@dataclass
class Forecast:
    status: str
    gaps: list[str] = field(default_factory=list)
    ends: dict[str, End] = field(default_factory=dict)
    reads: dict[str, list] = field(default_factory=dict)  # by "step" or "step[item]", what its handlers are given


def status_by_table(statuses, has_gaps):
    """The rows below FAILED, for a run that has settled."""
    rows = [
        ("PARTIAL", has_gaps),
        ("COMPLETED_WITH_COMPENSATION", "COMPENSATED" in statuses),
        ("COMPLETED_WITH_DEGRADATION", "DEGRADED" in statuses),
        ("COMPLETED", True),
    ]
    return next(status for status, fits in rows if fits)


def forecast(shape, script):
    model = _Model(shape, script)
    try:
        for step in shape.steps:
            model.ends[step.name] = model.end_of(step)
    except RunFails:
        return Forecast("FAILED")
    parts = {name: {end.status, *(item.status for item in end.items or ())} for name, end in model.ends.items()}
    gaps = [name for name, statuses in parts.items() if statuses & {"SKIPPED", "BLOCKED"}]
    return Forecast(status_by_table(set().union(*parts.values()), gaps), gaps, model.ends, model.reads)


def moved_past(shape, statuses, standing):
    """The writes that a replay must not make, as (step, item): they were left out, and a write below them stands.

    `statuses` are by step and item, and `standing` has the steps and items whose writes were made on a gap.
    """

    def acted_below(step, key, path_is_items=True):
        for other in (other for other in shape.steps if step.name in other.sources):
            follows = other.over is step and bool(step.over)
            keys = [item for name, item in standing if name == other.name]
            if (key in keys and path_is_items) if follows else keys:
                return True
            if acted_below(other, key, path_is_items and follows):
                return True
        return False

    writes = {step.name: step for step in shape.steps if step.write}
    left_out = [unit for unit, status in statuses.items() if unit[0] in writes and status in ("SKIPPED", "BLOCKED")]
    return {(name, key) for name, key in left_out if acted_below(writes[name], key)}


def _declared(step):
    return "abort" if step.is_result else step.policy.get("on_final_failure", step.final)


def _required(step):
    names = {name for edge in step.all_edges if edge.mode not in ("maybe", "gathered") for name in edge.sources}
    return names | ({step.over.name} if step.over and (not step.over.over or step.min_ok == 1) else set())


class _Model:
    def __init__(self, shape, script):
        self.shape, self.script, self.ends, self.reads = shape, script, {}, {}

    def aborts(self, step):
        if _declared(step):
            return _declared(step) == "abort"
        consumers = [other for other in self.shape.steps if step.name in other.sources]
        needed = any(step.name in _required(other) and self.aborts(other) for other in consumers)
        return not step.default and (needed or not consumers)

    def give_up(self, step, status, *, is_item=False):
        if self.aborts(step) and (not is_item or step.min_ok == 1):
            raise RunFails
        return End(status, value_of(step, "default") if step.default and is_item == bool(step.over) else None)

    def chosen(self, edge):
        ends = [self.ends[name] for name in edge.sources]
        return next((end for end in ends if end.status != "NOT_TAKEN"), ends[0])

    def lack(self, step, end, mode="needs"):
        if mode in ("maybe", "gathered"):
            return None
        if end.status == "NOT_TAKEN":
            return "NOT_TAKEN"
        usable = end.trusted if mode == "trusted" else end.status in ANSWERED if step.write else end.value is not None
        return None if usable else "BLOCKED"

    def argument(self, edge):
        end = self.chosen(edge)
        if edge.mode != "gathered":
            return end.value
        return [item.value if end.enough or item.status not in ANSWERED else None for item in end.items or ()]

    def end_of(self, step):
        asked = [self.lack(step, self.chosen(edge), edge.mode) for edge in step.when or ()]
        lacks = asked + [self.lack(step, self.chosen(edge), edge.mode) for edge in step.edges]
        listed = self.ends[step.over.name] if step.over else None
        if listed and listed.items is None:
            lacks.append(self.lack(step, listed))
        if "NOT_TAKEN" in lacks or ("BLOCKED" not in asked and f"{step.name}.when" in self.script):
            asks_in_doubt = any(not self.ends[name].keeps_trust for edge in step.when or () for name in edge.sources)
            return End("NOT_TAKEN", doubted=asks_in_doubt or any(self.ends[name].doubted for name in step.sources))
        if "BLOCKED" in lacks:
            return self.give_up(step, "BLOCKED")
        inputs = [self.ends[name] for edge in step.all_edges for name in edge.sources]
        trusted = all(end.keeps_trust for end in inputs)
        read = [self.argument(edge) for edge in step.edges]
        return self.map_end(step, listed, read, trusted) if listed else self.climb(step, "", read, trusted)

    def map_end(self, step, listed, read, trusted):
        given = [End("SUCCESS", one, listed.trusted) for one in listed.value] if listed.items is None else listed.items
        items = [
            self.give_up(step, "BLOCKED", is_item=True)
            if self.lack(step, one)
            else self.climb(step, f"[{index}]", [*read, one.value], trusted and one.trusted)
            for index, one in enumerate(given)
        ]
        values, statuses = [item.value for item in items], {item.status for item in items}
        if sum(item.status in ANSWERED for item in items) >= step.min_ok * len(items):
            status = next((one for one in ("COMPENSATED", "DEGRADED") if one in statuses), "SUCCESS")
            return End(status, values, all(one.trusted for one in items or [listed]), items)
        if None in values or _declared(step) == "abort":
            self.give_up(step, "SKIPPED")
        return End("SKIPPED", None if None in values else values, False, items, enough=step.min_ok == 1)

    def climb(self, step, item, read, trusted):
        self.reads[step.name + item] = read
        handlers = [("run", "", step.policy.get("max_retries", step.retries), "SUCCESS")]
        if step.fallback and step.policy.get("fallback", True):
            handlers.append(("fallback:0", ".fallback0", step.retries, "DEGRADED"))
        acts = []
        for role, suffix, retries, status in handlers:
            acts.append(self.script.get(f"{step.name}{suffix}{item}", "ok"))
            if self.succeeds(step, item, acts[-1], retries):
                return End(status, value_of(step, role, read), trusted and role == "run")
        if step.compensator == "repairs" and step.policy.get("compensation", True):
            if f"{step.name}.compensate{item}" not in self.script:
                return End("COMPENSATED", value_of(step, "compensate", read))
            if "partial" in acts and _declared(step) != "abort":
                return End("SKIPPED", value_of(step, "partial"))
        return self.give_up(step, "SKIPPED", is_item=bool(item))

    def succeeds(self, step, item, act, retries):
        if act not in ("lost", "unsent"):
            return act == "ok" or (act == "flaky" and retries > 0)
        if step.write == "reconciled" and f"{step.name}.reconcile{item}" not in self.script:
            return act == "lost" or retries > 0
        if step.write == "idempotent" and retries > 0:
            return True
        raise RunFails
