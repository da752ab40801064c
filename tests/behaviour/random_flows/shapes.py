"""Random graphs, policies and failures, as plain data."""

import hashlib
from dataclasses import dataclass, field

ITEMS = ["0", "1", "2"]
APPROVAL = "approval"


@dataclass
class Edge:
    mode: str  # "needs", "trusted", "maybe", "gathered" or "one_of"
    sources: list[str]


@dataclass
class Step:
    name: str
    edges: list[Edge] = field(default_factory=list)
    over: "Step | None" = None  # what a map goes over
    min_ok: float = 1
    concurrency: int | None = None
    when: list[Edge] | None = None
    deadline: float | None = None
    is_async: bool = False
    is_result: bool = False
    steady: bool = False  # its value is the same whatever it read, and whichever handler made it
    default: bool = False
    final: str | None = None
    retries: int = 1
    fallback: bool = False
    compensator: str = ""  # "repairs" or "cleans"
    write: str = ""  # "blind", "idempotent" or "reconciled"
    undo: bool = False
    policy: dict = field(default_factory=dict)  # overrides the above

    @property
    def all_edges(self):
        return self.edges + (self.when or [])

    @property
    def sources(self):
        return {name for edge in self.all_edges for name in edge.sources} | ({self.over.name} if self.over else set())

    @property
    def root(self):
        return self.over.root if self.over else self


@dataclass
class Shape:
    name: str
    steps: list[Step]
    fail_fast: bool
    timeout: float | None
    approval: str = ""  # "asked" or "silent": the result is a write that needs a signal

    @property
    def races(self):
        """Whether its clocks are so short that its outcome cannot be foretold."""
        return bool(self.timeout) or any(step.deadline for step in self.steps)

    def above(self, step):
        direct = [other for other in self.steps if other.name in step.sources]
        return {other.name for other in direct}.union(*map(self.above, direct))


def value_of(step, maker, read=()):
    """What a handler returns, or with the maker "partial" or "default", the step's draft."""
    mark = "0" if step.steady else hashlib.sha1(repr((step.name, maker, read)).encode()).hexdigest()[:6]
    if step.over:
        return mark
    return ITEMS if step.steady else [mark] * {"partial": 2, "default": 0}.get(maker, 3)


def random_shape(name, rng):
    steps, racing = [], rng.random() < 0.25
    count = rng.randint(1, 8)
    for number in range(count):
        steps.append(_random_step(f"s{number}", steps, rng, is_result=number == count - 1, racing=racing))
    timeout = rng.choice([None, None, 0.03, 0.1]) if racing else None
    return Shape(name, steps, fail_fast=rng.random() < 0.25, timeout=timeout)


def approved_shape(name, rng):
    """Steps that only read, and below them a write that needs an approval of whatever they gave."""
    steps = []
    for number in range(rng.randint(2, 5)):
        step = _random_step(f"s{number}", steps, rng, is_result=False, racing=False)
        step.write, step.undo, step.final, step.policy = "", False, "skip", {}
        steps.append(step)
    edges = [Edge("maybe", [step.name]) for step in steps if not step.over]
    result = Step("send", [Edge("needs", [APPROVAL]), *edges], is_result=True, write="blind", retries=0)
    return Shape(name, [*steps, result], fail_fast=False, timeout=None, approval=rng.choice(["asked"] * 3 + ["silent"]))


def _random_edges(earlier, rng, most):
    edges = []
    for source in rng.sample(earlier, min(len(earlier), rng.randint(1, most))):
        modes = ["needs", "needs", "maybe", "maybe", "maybe", "trusted", "one_of"] if source.min_ok == 1 else []
        mode = rng.choice(modes + ["gathered"] * 3 * bool(source.over))
        others = [rng.choice([other for other in earlier if other.min_ok == 1]).name] if mode == "one_of" else []
        edges.append(Edge(mode, [source.name, *others]))
    return edges


def _random_step(name, earlier, rng, *, is_result, racing):
    def chance(fraction):
        return rng.random() < fraction

    step = Step(name, is_result=is_result, is_async=chance(0.5), steady=chance(0.3), retries=rng.choice([0, 1, 1]))
    if earlier and not is_result and chance(0.4):
        step.over = rng.choice([other for other in earlier if other.over] * 3 + earlier)
        step.min_ok, step.concurrency = rng.choice([1, 1, 0.5, 0]), rng.choice([None, None, 1, 2])
    readable = [other for other in earlier if other is not step.over]
    if is_result or chance(0.4 if step.over else 0.8):
        step.edges = _random_edges(readable, rng, 4 if is_result else 2)
    if not is_result and chance(0.2):
        step.when = _random_edges(readable, rng, 1) if not step.over and chance(0.5) else []
    if racing and step.sources and chance(0.5):
        step.deadline = rng.choice([0.001, 0.005, 0.02])
    # A list that changes under writes that stand fails their map, which has a test of its own.
    if chance(0.3) and (not step.over or step.root.steady):
        step.write, step.steady = rng.choice(["blind", "idempotent", "reconciled", "reconciled"]), True
        step.undo = chance(0.7)
    step.fallback, step.compensator = chance(0.3), rng.choice(["", "", "repairs", "repairs", "cleans"])
    if not is_result:
        step.default = chance(0.25)
        step.final = rng.choice(["skip", "skip", "skip", "abort"] + [None] * (0 if step.write else 4))
    choices = {"fallback": False, "compensation": False, "max_retries": rng.randint(0, 2)}
    choices["on_final_failure"] = "abort" if is_result else rng.choice(["skip", "abort"])
    step.policy = {key: value for key, value in choices.items() if chance(0.08)}
    return step


def random_script(shape, rng):
    """What goes wrong, by "step", "step.role" or either with "[item]". Everything else succeeds."""
    script, rate = {}, rng.choice([0.1, 0.25, 0.5])
    for step in shape.steps:
        forward = ["flaky", "transient", "final", "gap", "partial", "partial"] + ["lost", "unsent"] * bool(step.write)
        for item in [f"[{key}]" for key in ITEMS] if step.over else [""]:
            faults = {"": (rate, forward), ".fallback0": (0.4, forward), ".compensate": (0.25, ["transient", "final"])}
            faults |= {".reconcile": (0.1, ["final"]), ".undo": (0.1, ["flaky", "final"])}
            for role, (fraction, acts) in faults.items():
                if rng.random() < fraction:
                    script[f"{step.name}{role}{item}"] = rng.choice(acts)
        if step.when is not None and rng.random() < 0.5:
            script[f"{step.name}.when"] = "false"
    return script
