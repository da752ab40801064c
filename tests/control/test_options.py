"""Each option on each kind of step, on real workers: it does what it says, or is refused with what to use."""

import asyncio
import contextlib
import re
import time
from datetime import UTC, datetime, timedelta

import pytest

from onward import (
    NOTHING,
    App,
    Breaker,
    CeleryTask,
    DefinitionError,
    FinalError,
    InputError,
    Limit,
    Nothing,
    Outcome,
    PolicyError,
    Retry,
    StepTimeout,
    TransientError,
    UncertainError,
    celery_map,
    celery_step,
    context,
    each,
    gathered,
    maybe,
    needs,
)
from onward.agents import Assignment, Role, State, Supervision, supervisor
from onward.client.report import snapshot_of
from onward.flows.policy import HandlerOptions, MapOptions, StepOptions
from tests.agents.test_celery_steps import legacy_worker  # noqa: F401
from tests.support.cluster import Cluster
from tests.support.journal import entries, record, seen, switch_on, until, wait_at
from tests.support.legacy import legacy

app = App("options")

PLAIN = ["job", "step", "result", "map", "supervisor"]
CHILDREN, TASKS = ["child", "child_map"], ["celery_step", "celery_map"]
MAPS = ["map", "child_map", "celery_map"]
STEPS = [*PLAIN, *CHILDREN, *TASKS]
HANDLERS = ["fallback", "compensate", "reconcile", "undo"]
OPTIONAL = [kind for kind in STEPS if kind not in ("job", "result")]
YEAR = 365 * 86400
STOPPED = Supervision(ending="stopped", rounds=0, spent=0, results=[])


def act(mode):
    """What every subject does, by the run's input."""
    calls = record("called", step=context().step, remaining=context().remaining)
    if mode == "shaky rounds" and calls % 2:
        raise TransientError("overloaded")
    if mode in ("fail", "doubt"):
        raise (TransientError if mode == "fail" else UncertainError)("down")
    if mode == "hold":
        wait_at("go")
    while mode == "resist":
        with contextlib.suppress(StepTimeout):
            wait_at("go")
            break
    return 1


def declare(app, kind, title, **options):
    """A flow or a job in which one function of this kind has the options. It takes a mode for `act`."""
    if kind == "job":

        def job(mode: str) -> int:
            return act(mode)

        return app.job(**{"name": title} | options)(job)

    flow, task = app.flow(title, input=str, output=str), CeleryTask(legacy, "shop.price")

    @flow.step()
    def modes(mode: str = flow.input) -> list[str]:
        return mode.split()

    @flow.step(when=lambda mode=flow.input: "deadline" in options)
    async def slow() -> int:
        await asyncio.sleep(YEAR)

    branch = maybe(slow if "deadline" in options else modes)

    def single(mode: str = flow.input, _: Outcome = branch) -> int:
        return act(mode)

    def item(mode: str = each(modes), _: Outcome = branch) -> int:
        return act(mode)

    def arguments(mode: str = flow.input, _: Outcome = branch) -> tuple:
        return context().run_id, act(mode)

    def item_arguments(mode: str = each(modes), _: Outcome = branch) -> tuple:
        return context().run_id, act(mode)

    def decide(state: State, mode: str = flow.input, _: Outcome = branch) -> dict:
        act(mode)
        dispatch = {"role": f"{title}-role", "goal": f"{state.round}", "expects": "int", "reason": "why", "budget": 0}
        return {"dispatches": [dispatch]} if "rounds" in mode and state.round < 3 else {"stop": True}

    def result(mode: str = flow.input, _: Outcome = branch) -> str:
        return str(act(mode))

    def double(number: int) -> int:
        return 2 * number

    def role(task: Assignment) -> int:
        return 1

    named = {"name": "subject"} | options
    if kind == "result":
        flow.result(**named)(result)
        return flow
    if kind in HANDLERS:
        subject = with_handler(flow, kind, options)
    elif kind == "supervisor":
        subject = supervisor(flow, roles=[Role(app.job(name=f"{title}-role")(role))], budget=1, **named)(decide)
    elif kind in TASKS:
        decorator, fn = (celery_step, arguments) if kind == "celery_step" else (celery_map, item_arguments)
        subject = decorator(flow, task, returns=int, **named)(fn)
    else:
        child = [app.job(name=f"{title}-child")(double)] if kind in CHILDREN else []
        subject = getattr(flow, kind)(*child, **named)(item if kind.endswith("map") else single)

    edge = gathered(subject) if subject.is_map and options.keys() & {"default", "min_ok"} else maybe(subject)

    @flow.result()
    def outcome(got: object = edge) -> str:
        if kind == "undo":
            raise FinalError("take it back")
        got = got[0] if isinstance(got, list) else got
        return repr(got.value) if got.has_value else "nothing"

    return flow


def with_handler(flow, kind, options):
    @flow.step(retry=Retry(0), on_final_failure="skip")
    def subject() -> int:
        if kind == "undo":
            return 1
        raise (UncertainError if kind == "reconcile" else FinalError)("down")

    def handler(mode: str = flow.input) -> int:
        return act(mode)

    def look_up(mode: str = flow.input) -> int | Nothing:
        return act(mode) or NOTHING

    def undo(_: int, mode: str = flow.input) -> None:
        act(mode)

    getattr(subject, kind)(**options)({"reconcile": look_up, "undo": undo}.get(kind, handler))
    return subject


WORKS, COVERED = [], set()


def works(kinds, **options):
    """Declare a subject of each kind with the options, and have the decorated function judge it."""

    def decorate(judge):
        for kind in kinds:
            title = f"{judge.__name__}-{kind}"
            given = {name: value(kind) if name in ("default", "when") else value for name, value in options.items()}
            WORKS.append(pytest.param(judge, declare(app, kind, title, **given), kind, id=title))
        COVERED.update((option, kind) for option in options for kind in kinds)

    return decorate


ONCE = Retry(0)


def settled(flow, mode):
    run = flow.submit(mode)
    return run.wait(30, settled=True), entries(run, "called")


def subject_of(report):
    return report.steps.get("subject") or report.steps[report.flow]


@works([*STEPS, *HANDLERS])
def the_default_timeout_is_ten_minutes(flow, kind):
    assert 500 < settled(flow, "ok")[1][0]["remaining"] <= 600


@works([*STEPS, *HANDLERS], timeout=None)
def none_is_no_timeout(flow, kind):
    report, calls = settled(flow, "ok")
    assert calls[0]["remaining"] > 99 * YEAR
    assert report.has_value or kind == "undo"


@works([*PLAIN, *TASKS, *HANDLERS], timeout=0.1, retry=ONCE)
def a_timeout_interrupts(flow, kind):
    report, calls = settled(flow, "hold")
    history = subject_of(report).history(**({"item": 0} if kind.endswith("map") else {}))
    assert len(calls) <= 1 and "StepTimeout" in [entry.error.type for entry in history if entry.error]


@works([*PLAIN, *HANDLERS], timeout=0.2, kill_after=0.3, retry=ONCE)
def kill_after_kills(flow, kind):
    history = subject_of(settled(flow, "resist")[0]).history(**({"item": 0} if kind == "map" else {}))
    assert {"StepKilled", "StepTimeout"} & {entry.error.type for entry in history if entry.error}


@works([*STEPS, *HANDLERS], retry=Retry(2, backoff=0))
def retry_counts(flow, kind):
    assert len(settled(flow, "fail")[1]) == 3


@works([*STEPS, *HANDLERS], queue="apart")
def the_queue_is_used(flow, kind):
    app.policy.pause("queue", "apart")
    run = flow.submit("ok")
    until(lambda: "apart" in (subject_of(run.report()).waiting or ""))
    assert not entries(run)
    app.policy.resume("queue", "apart")
    run.wait(30, settled=True)
    assert entries(run, "called")


@works([kind for kind in STEPS if kind != "job"], name="renamed")
def the_name_is_used(flow, kind):
    assert settled(flow, "ok")[1][0]["step"] == "renamed"


@works(STEPS, when=lambda kind: lambda: False)
def when_decides(flow, kind):
    report, calls = settled(flow, "ok")
    assert (subject_of(report).status, calls) == ("NOT_TAKEN", [])


@works([kind for kind in STEPS if kind != "job"], deadline=0.05)
def a_deadline_ends_the_wait(flow, kind):
    report, calls = settled(flow, "ok")
    assert calls and report.steps["slow"].status == "CANCELLED"


@works(OPTIONAL, default=lambda kind: STOPPED if kind == "supervisor" else 7, retry=ONCE)
def a_default_stands_in(flow, kind):
    assert settled(flow, "fail")[0].value == repr(STOPPED if kind == "supervisor" else 7)


@works(STEPS, on_final_failure="abort", retry=ONCE)
def abort_fails_the_run(flow, kind):
    assert settled(flow, "fail")[0].status == "FAILED"


@works([kind for kind in STEPS if kind not in (*CHILDREN, "supervisor")], effect=True, on_final_failure="abort")
def a_write_in_doubt_is_not_repeated(flow, kind):
    assert len(settled(flow, "doubt")[1]) == 1


@works(
    [kind for kind in STEPS if kind not in (*CHILDREN, "supervisor")],
    effect=True,
    idempotent=True,
    on_final_failure="abort",
    retry=Retry(1, backoff=0),
)
def an_idempotent_write_is(flow, kind):
    assert len(settled(flow, "doubt")[1]) == 2


def waits_for_its_limit(flow):
    def waiting():
        return next(one.waiting for one in app.limits() if one.steps[0].startswith(f"{flow.graph.name}."))

    return until(waiting)


@works(STEPS, limit=Limit(rate="1/h"))
def a_rate_holds_the_second_call(flow, kind):
    assert settled(flow, "ok")[0].status == "COMPLETED"
    second = flow.submit("ok")
    assert waits_for_its_limit(flow) and not entries(second)
    second.cancel()


@works(STEPS, limit=Limit(concurrency=1))
def concurrency_holds_the_second_call(flow, kind):
    seen(first := flow.submit("hold"), "called")
    second = flow.submit("ok")
    assert waits_for_its_limit(flow) and not entries(second)
    switch_on(first, "go")
    assert second.wait(30).status == "COMPLETED"


@works(["supervisor"], limit=Limit(rate="1/h", cost=lambda mode: 0.3))
def only_the_deciders_calls_take_tokens(flow, kind):
    report, calls = settled(flow, "rounds")
    assert report.status == "COMPLETED" and len(calls) == 3


@works(["supervisor"], limit=Limit(rate="1/h"))
def a_later_round_waits_and_can_be_cancelled(flow, kind):
    run = flow.submit("rounds")
    seen(run, "called")
    waits_for_its_limit(flow)
    run.cancel()
    assert run.wait(30, settled=True).status == "CANCELLED" and len(entries(run)) == 1


@works(["job"], limit=Limit(concurrency=1, by=lambda mode: object()))
def a_key_that_is_only_an_address_fails(flow, kind):
    assert "which has no text" in str(subject_of(settled(flow, "ok")[0]).error)


@works([*PLAIN, *TASKS], breaker=Breaker(failures=1, reset_after=3600), retry=ONCE)
def a_breaker_opens(flow, kind):
    settled(flow, "fail")
    assert next(one.state for one in app.breakers() if one.step.startswith(f"{flow.graph.name}.")) == "open"


@works(["supervisor"], breaker=Breaker(failures=2, reset_after=3600), retry=Retry(5, backoff=0))
def an_answer_between_failures_keeps_it_closed(flow, kind):
    report, calls = settled(flow, "shaky rounds")
    assert (report.status, len(calls)) == ("COMPLETED", 6)


@works(MAPS, concurrency=1)
def a_maps_concurrency_holds_the_second_item(flow, kind):
    seen(run := flow.submit("hold ok"), "called")
    assert settled(flow, "ok")[0].status == "COMPLETED" and len(entries(run)) == 1
    switch_on(run, "go")
    assert run.wait(30).status == "COMPLETED" and len(entries(run)) == 2


@works(MAPS, min_ok=0.5, on_final_failure="abort", retry=ONCE)
def min_ok_is_the_least(flow, kind):
    assert [settled(flow, modes)[0].status for modes in ("ok fail", "ok fail fail")] == ["PARTIAL", "FAILED"]


@works(MAPS, key=str.upper)
def a_key_names_the_item(flow, kind):
    assert settled(flow, "ok")[1][0]["key"] == "OK"


REFUSED = [
    (CHILDREN, {"timeout": 30}, "give the child its own timeout"),
    (CHILDREN, {"kill_after": 30}, "give the child its own timeout"),
    (CHILDREN, {"limit": Limit(name="shared", concurrency=1)}, "no room for the child runs.*a Limit with no name"),
    (CHILDREN, {"breaker": Breaker()}, "put it on the child's own steps"),
    (TASKS, {"kill_after": 30}, "terminate=True"),
    ([*CHILDREN, "supervisor"], {"effect": True}, "effect=True on the steps that write"),
    ([*CHILDREN, "supervisor"], {"idempotent": True}, "idempotent=True on the steps that write"),
    (["job", "step", "result", "map", *TASKS], {"idempotent": True}, "add effect=True"),
    (["job", "result"], {"default": 1}, "use a fallback"),
    (["job", "result"], {"on_final_failure": "skip"}, "use a fallback"),
    (["job"], {"deadline": 5}, "use timeout="),
    (["job"], {"name": "a.b"}, "cannot name"),
    ([*PLAIN, *HANDLERS], {"timeout": None, "kill_after": 5}, "give both or neither"),
    (["step", "child", "celery_step", "supervisor", *HANDLERS], {"concurrency": 2}, "no option 'concurrency'"),
    (HANDLERS, {"limit": Limit(concurrency=1)}, "no option 'limit'"),
    (MAPS, {"min_ok": True}, "a fraction"),
    (MAPS, {"key": lambda one, other: one}, "one argument"),
]


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    with Cluster(app, f"{__name__}:app", tmp_path_factory.mktemp("options")) as cluster:
        cluster.start_worker(2)
        yield cluster


@pytest.mark.parametrize(("judge", "flow", "kind"), WORKS)
def test_it_does_what_it_says(workers, judge, flow, kind):
    judge(flow, kind)


@pytest.mark.parametrize(
    ("kind", "options", "said"), [(kind, options, said) for kinds, options, said in REFUSED for kind in kinds]
)
def test_it_is_refused_with_what_to_use(kind, options, said):
    other = App("other")
    with pytest.raises(DefinitionError, match=said):
        declare(other, kind, "refused", **options)
        other.load()


def test_the_tables_have_every_option_on_every_kind():
    covered = COVERED | {(option, kind) for kinds, options, _ in REFUSED for option in options for kind in kinds}
    wanted = {(option, kind) for option in StepOptions.__annotations__ for kind in STEPS}
    wanted |= {(option, kind) for option in HandlerOptions.__annotations__ for kind in HANDLERS}
    wanted |= {(option, kind) for option in MapOptions.__annotations__ for kind in MAPS}
    assert not wanted - covered


async def awaited(_):
    return True


def on_a_flow(declaration):
    other = App("other")
    declaration(other.flow("f", input=int, output=int))


def reconciled(kind):
    other = App("other")
    flow = declare(other, "child", "f")
    step = flow.graph.nodes["subject"]
    if kind == "signal":
        step = flow.signal("go", int, on_final_failure="skip")

        @flow.step()
        def reader(number: int = needs(step)) -> None: ...

    @step.reconcile()
    def look_up() -> int: ...

    other.load()


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Retry(on=[int]), "exception types or a predicate"),
        (lambda: Retry(never=awaited), "not async"),
        (lambda: Limit(concurrency=1, by=awaited), "not async"),
        (lambda: Limit(rate="1/s", cost=lambda shop, cents: cents), "one argument"),
        (lambda: Limit(concurrency=10, cost=len), "add a rate"),
        (lambda: CeleryTask(legacy, "shop.price", terminate="no"), "true or false"),
        (lambda: CeleryTask(legacy, "shop.price", "billing"), "options is a dict"),
        (lambda: on_a_flow(lambda flow: needs(flow.signal("go", int), trusted="no")), "true or false"),
        (lambda: on_a_flow(lambda flow: flow.child(act)), "takes a flow or a job"),
        (lambda: on_a_flow(lambda flow: flow.child_map(flow.options(delay=5))), "only for a submit"),
        (lambda: reconciled("child"), "the reconciler on the steps that write"),
        (lambda: reconciled("signal"), "never uncertain"),
    ],
)
def test_a_value_that_would_do_nothing_is_refused(make, said):
    with pytest.raises(DefinitionError, match=said):
        make()


def test_a_long_backoff_is_not_cut_by_a_ceiling_that_nobody_gave():
    assert [Retry(**given).max_backoff for given in ({}, {"backoff": 600}, {"backoff": 9, "max_backoff": 5})] == [
        60,
        600,
        5,
    ]


def test_a_flow_that_gives_no_times_stores_none():
    other = App("other")
    flow = other.flow("kept", input=int, output=int, timeout=None)
    go = flow.signal("go", int, timeout=None)

    @flow.result(deadline=None, retry=Retry(2, backoff=60))
    def answer(number: int = needs(go)) -> int: ...

    @answer.fallback()
    def spare() -> int: ...

    assert not re.search(rb'"(timeout|kill_after|deadline)"', flow.graph.plan.json)


live = declare(app, "job", "live", timeout=5, retry=Retry(1, backoff=0))
stubborn = declare(app, "job", "stubborn", timeout=0.2, kill_after=None, retry=ONCE)
bounded = app.flow("bounded", input=str, output=int, timeout=2, conflict_timeout=None)
shared = Limit(name="shared", rate="100/s")
declare(app, "child", "parent", limit=shared)
declare(app, "job", "sibling", limit=shared)


@bounded.result(timeout=None)
def endless(mode: str = bounded.input) -> int:
    return act(mode)


@pytest.mark.usefixtures("workers")
class TestOnWorkers:
    def test_the_flows_timeout_still_ends_a_step_that_has_none_until_policy_lifts_it(self):
        assert settled(bounded, "hold")[0].status == "FAILED"
        app.policy.set("bounded", timeout=None)
        until(lambda: [call for call in settled(bounded, "ok")[1] if call["remaining"] > 99 * YEAR])

    def test_none_is_never_killed(self):
        run = stubborn.submit("resist")
        called = seen(run, "called")["at"]
        until(lambda: time.time() > called + 3.7)  # past the default
        switch_on(run, "go")
        assert run.wait(30).steps["stubborn"].error.type == "StepTimeout"

    def test_policy_lifts_a_timeout_and_shows_it(self, workers):
        shown = workers.onward("policy", "set", "live", "timeout=none", "--json").stdout
        assert '"value": null' in shown
        until(lambda: settled(live, "ok")[1][0]["remaining"] > 99 * YEAR)

    def test_policy_lengthens_a_backoff_past_the_codes_ceiling(self):
        app.policy.set("live", backoff=600)
        assert {one.key: one.value for one in app.policy.show("live")}["max_backoff"] == 600

    @pytest.mark.parametrize(
        ("target", "setting"),
        [("parent.subject", "timeout"), ("parent.subject", "concurrency"), ("sibling", "concurrency")],
    )
    def test_policy_is_held_to_the_same_rules(self, target, setting):
        with pytest.raises(PolicyError, match=rf"parent\.subject: {setting}"):
            app.policy.set(target, **{setting: 5})

    def test_options_add_up(self):
        def head(chosen):
            return snapshot_of(chosen.submit("ok").report()).head

        first = live.options(key="once", delay=timedelta(hours=1))
        chained = head(first.options(priority="low"))
        assert (chained.key, chained.start_at - chained.created, chained.priority) == ("once", 3_600_000, "low")
        at = datetime(2099, 1, 1, tzinfo=UTC)
        assert head(first.options(key="twice", at=at)).start_at == at.timestamp() * 1000

    @pytest.mark.parametrize(
        ("inputs", "key", "said"),
        [("ok", None, "not str"), ({"mode": "ok"}, None, "not dict"), (["ok"], "id", "a function")],
    )
    def test_submit_many_takes_many_and_a_function(self, inputs, key, said):
        with pytest.raises(InputError, match=said):
            live.submit_many(inputs, key=key)


@pytest.mark.parametrize(
    ("option", "value"),
    [("queues", "mail"), ("queues", []), ("processes", 0), ("processes", "2"), ("pool", "solo"), ("log_level", "loud")],
)
def test_serve_refuses_a_wrong_argument_before_it_connects(option, value):
    with pytest.raises(DefinitionError, match=f"^{option} is "):
        App("unserved", url="redis://127.0.0.1:1/0").serve(**{option: value})
