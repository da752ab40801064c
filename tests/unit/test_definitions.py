"""A graph that cannot work is refused when the app loads, with the step's name and the fix."""

import pytest

from onward import App, DefinitionError, Nothing, OnwardError, Outcome, Retry, context, each, gathered, maybe, needs
from onward.coordinator.overrides import settings_of

PRELUDE = """
app = App("app")
other = app.flow("other", input=int, output=int)
@other.result()
def foreign() -> int: ...

f = app.flow("f", input=list[int], output=int, timeout=60)
@f.step()
def one() -> int: ...
@f.map()
def many(n: int = each(f.input)) -> int: ...
"""
RESULT = "\n@f.result()\ndef end(n: int = needs(one)) -> int: ..."
NAMES = (App, Nothing, Outcome, Retry, each, gathered, maybe, needs)


def load(source):
    """Declarations are written on one line here: `|` stands for a line break."""
    space = {thing.__name__: thing for thing in NAMES}
    ending = "" if "@f.result" in source or "no result" in source else RESULT
    exec(PRELUDE + source.replace(" | ", "\n") + ending, space)
    space["app"].load()
    return space


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("@f.step() | def one() -> int: ...", "f.one is declared twice; rename one"),
        ("app.flow('f', input=int, output=int)", "two flows or jobs named 'f'; rename one"),
        ("@app.job() | def other() -> None: ...", "two flows or jobs named 'other'"),
        ("@app.job | def bare() -> None: ...", "with its parentheses"),
        ("@f.step | def bare() -> None: ...", r"write @f.step\(\) with its parentheses"),
        ("@one.fallback | def bare() -> int: ...", r"write @one.fallback\(\) with its parentheses"),
        ("app.flow('a.b', input=int, output=int)", "'a.b' cannot name a flow"),
        ("@f.step() | def s(n: int = needs(foreign)) -> int: ...", "f.s: .* reads from flow 'other'; .* declare"),
        ("@f.step() | def s(n: int = other.input) -> int: ...", "f.s: .* reads from flow 'other'"),
        ("@f.step() | def s(n=needs(one)) -> int: ...", "f.s: parameter 'n' has no annotation; add"),
        ("@f.step() | def s(): ...", "f.s has no return annotation; add"),
        ("@app.job() | def j(n) -> None: ...", "j.*'n' has no annotation"),
        ("@f.step() | def s() -> 'Missing': ...", "f.s: an annotation cannot be resolved"),
        ("@f.step() | def s(n: int) -> int: ...", "f.s: parameter 'n' has no edge; give it"),
        ("@f.step() | def s(n: int = one) -> int: ...", "f.s: parameter 'n' has no edge; give it"),
        ("@f.step() | def s(*n: int) -> int: ...", "f.s: parameter 'n' cannot be passed by name"),
        ("@f.step() | def s(n: int = needs(len)) -> int: ...", r"needs\(\) takes a step"),
        ("@f.step() | def s() -> int: yield 1", "f.s is a generator; return a list"),
        ("# no result", r"flow 'f' has no result step; mark one with @f.result\(\)"),
        ("@f.result() | def a() -> int: ... | @f.result() | def b() -> int: ...", "has the result step 'a' already"),
        ("@f.result() | def a() -> str: ...", "f.a: returns str, but the flow's output is int"),
        ("@f.result(default=0) | def a() -> int: ...", "f.a is the result, which always aborts"),
        ("@f.step() | def s(n: str = needs(one)) -> int: ...", "f.s: parameter 'n' gets int, but .* str; make"),
        ("@f.step() | def s(n: int = maybe(one)) -> int: ...", r"f.s: parameter 'n' gets Outcome\[int\]"),
        ("@f.step() | def s(n: Outcome[int] = needs(one)) -> int: ...", "f.s: parameter 'n' gets int"),
        ("@f.step() | def s(n: list[int] = gathered(many)) -> int: ...", r"gets list\[Outcome\[int\]\]"),
        ("@f.step() | def s(n: str = f.input) -> int: ...", r"f.s: parameter 'n' gets list\[int\]"),
        ("@one.fallback() | def b() -> str: ...", "f.b: returns str, but one's value is int"),
        ("@one.compensate() | def b() -> str: ...", "f.b: returns str, but one's value is int"),
        ("@one.reconcile() | def b() -> str: ...", "f.b: returns str, but one's value"),
        ("@one.undo() | def b(value: str) -> None: ...", "f.b: parameter 'value' gets int"),
        ("@one.undo() | def b() -> None: ...", "f.b needs a first parameter"),
        ("@one.undo() | @one.undo() | def b(n: int) -> None: ...", "f.one has its undo handler already"),
        ("@one.fallback() | def b(n: int = needs(one)) -> int: ...", "has the cycle one -> one"),
        ("@f.step(default='none') | def s() -> int: ...", "f.s: the default does not fit"),
        ("@f.step() | def s(n: list[Outcome[int]] = gathered(one)) -> int: ...", r"use maybe\(one\)"),
        ("@f.step() | def s(n: int = each(many)) -> int: ...", r"f.s has 1 each.* declare it with @f.map\(\)"),
        ("@f.map() | def s() -> int: ...", "f.s has 0 each.* give it exactly one"),
        ("@f.map() | def s(n: int = each(one)) -> int: ...", "f.s: each.. needs a list, and one is int"),
        ("@f.map(key=str) | def s(n: int = each(many)) -> int: ...", "f.s takes its items' keys from many"),
        ("@f.map(key='id') | def s(n: int = each(f.input)) -> int: ...", "f.s: key is 'id'; give a function"),
        ("@f.map(min_ok=80) | def s(n: int = each(many)) -> int: ...", "f.s: min_ok is 80; give a fraction"),
        (
            "@f.map(min_ok=0.5) | def s(n: int = each(many)) -> int: ... | "
            "@f.result() | def a(n: list[int] = needs(s)) -> int: ...",
            r"f.s may lose items .* use gathered\(s\)",
        ),
        (
            "@f.step(effect=True) | def s() -> int: ... | @f.result() | def a(n: Outcome[int] = maybe(s)) -> int: ...",
            "f.s is a write that no aborting step needs; say",
        ),
        ("@f.step(effect='no') | def s() -> int: ...", "f.s: effect is 'no': give true or false"),
        ("@f.step(timeout=5, kill_after=5) | def s() -> int: ...", r"f.s: timeout \(5 s\) must be less than kill"),
        ("@f.step(kill_after=90) | def s() -> int: ...", "f.s: kill_after .* less than the flow's timeout"),
        ("@f.step(timeout=-1) | def s() -> int: ...", "f.s: timeout is -1"),
        ("@f.step(timeout='5s') | def s() -> int: ...", "f.s: timeout is '5s': give seconds"),
        ("@f.step(deadline=5) | def s() -> int: ...", "f.s has a deadline and no branches"),
        ("@f.step(timeuot=5) | def s() -> int: ...", "f.s: there is no option 'timeuot'; the nearest is 'timeout'"),
        ("@f.step(retry=3) | def s() -> int: ...", r"f.s: retry is 3; write retry=Retry\(3\)"),
        ("@f.step(on_final_failure='ignore') | def s() -> int: ...", "f.s: on_final_failure is 'ignore'"),
        ("@f.step(when=True) | def s() -> int: ...", "True is not a function"),
        ("Retry(on='KeyError')", "give exception types or a predicate"),
        ("f.signal('go', bool)", "no step reads the signal f.go"),
        ("other.graph.compile() | other.step()(len)", "is in use"),
    ],
)
def test_refused(source, words):
    with pytest.raises(DefinitionError, match=words):
        load(source)


def test_default_times_shrink_to_fit_and_an_undo_is_not_on_the_flows_clock():
    plan = load("@one.undo(timeout=900) | def b(n: int) -> None: ...")["f"].graph.plan
    times = settings_of(plan, plan.by_name["one"])
    assert times["timeout"] < times["kill_after"] < 60 < times["undo_timeout"] < times["undo_kill_after"]


def test_a_step_has_a_second_to_stop_however_short_the_flows_timeout():
    plan = load("@f.step(timeout=59.99) | def s() -> int: ...")["f"].graph.plan
    assert settings_of(plan, plan.by_name["s"])["kill_after"] == pytest.approx(60.99)


def test_a_step_stays_a_plain_function():
    space = load("@f.step() | def s(n: int = needs(one)) -> int: 'Doubles.'; return n * 2")
    assert (space["s"](4), space["s"].__doc__) == (8, "Doubles.")
    with pytest.raises(OnwardError, match="only while a worker"):
        context()


def test_an_outcome_has_no_truth_value_and_none_is_a_value():
    assert (Outcome(None).ok, Outcome(None).value, Outcome().ok) == (True, None, False)
    with pytest.raises(TypeError, match=r"test outcome\.ok"):
        bool(Outcome(1))
