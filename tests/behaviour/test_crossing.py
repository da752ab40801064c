"""A value is the same on every way between processes."""

import json
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field

from onward import App, DefinitionError, Limit, Retry, TransientError, context, each, needs

app = App("crossing")
PROCESSES = 1


class Patch(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    name: str | None = None
    email: str | None = None
    at: datetime | None = None
    more: dict[str, Any] = {}


def a_patch():
    return Patch(name="a", at=datetime(2024, 3, 30, 9, tzinfo=ZoneInfo("Europe/Berlin")), more={"sum": Decimal("1.10")})


def seen(patch):
    return repr((patch.id, patch.model_dump(exclude_unset=True)))


@app.job()
def echo(patch: Patch) -> Patch:
    return patch


relay = app.flow("relay", input=Patch, output=list[Patch])
answer = relay.signal("answer", Patch)


@relay.step()
def listed(patch: Patch = relay.input) -> Iterable[Patch]:
    return iter([patch])


@relay.map()
async def item(patch: Patch = each(listed)) -> Patch:
    return patch


@relay.child(echo)
def child(patches: list[Patch] = needs(item)) -> Patch:
    return patches[0]


@relay.result()
def both(patch: Patch = needs(child), given: Patch = needs(answer)) -> list[Patch]:
    return [patch, given]


@app.job(retry=Retry(1, backoff=0.01))
def counted() -> Iterable[int]:
    def pages():
        yield 1
        if context().attempt == 1:
            raise TransientError("the second page is late")
        yield 2

    return pages()


@pytest.mark.parametrize("has_code", [True, False])
def test_a_value_is_the_same_after_every_crossing(cluster, has_code):
    sent, client = a_patch(), app if has_code else App("crossing", cluster.url)
    run = relay.submit(sent) if has_code else client.submit("relay", sent)
    run.signal("answer", sent)
    assert list(map(seen, app.run(run.id).wait(30).value)) == [seen(sent)] * 2
    assert seen(app.run(run.id).report().steps["item"].items()[0].value) == seen(sent)
    if not has_code:
        assert run.report().value == [sent.model_dump(mode="json")] * 2


def test_the_command_line_keeps_unset_fields_and_shows_plain_json(cluster):
    ran = cluster.onward("submit", "echo", '{"name": "a"}', "--wait", "--json")
    shown = json.loads(ran.stdout)
    (run_id,) = [line.id for line in app.runs.list(flow="echo", limit=1).runs]
    back = app.run(run_id).report().value
    assert back.model_fields_set == {"name"}
    assert shown["value"] == back.model_dump(mode="json")
    for args in ([], ["--json"]):
        assert '"unset"' not in cluster.onward("runs", "show", run_id, *args).stdout


def test_a_key_gives_the_same_run_for_the_same_value(cluster):
    sent = a_patch()
    first = echo.options(key="k").submit(sent)
    assert App("crossing", cluster.url).submit("echo", sent, key="k").id == first.id
    assert app.submit("echo", sent.model_dump(mode="json"), key="k") == first
    first.wait(30)


def test_what_a_generator_raises_is_its_attempts_failure(cluster):
    report = counted.submit().wait(30)
    assert (report.value, report.steps["counted"].attempts) == ([1, 2], 2)


def test_a_flow_that_cannot_load_blocks_no_other(cluster):
    mixed = App("crossing", cluster.url)

    @mixed.job(name="counted")
    def unreadable() -> OSError: ...

    @mixed.job(limit=Limit(concurrency=1, name="api"))
    def one() -> None: ...

    @mixed.job(limit=Limit(concurrency=2, name="api"))
    def other() -> None: ...

    mixed.flow("unfinished", input=int, output=int)
    sound, sent = mixed.job()(echo.__wrapped__), a_patch()
    assert sound.submit(sent).wait(30).value == sent
    assert mixed.submit("echo", sent).wait(30).value == sent
    assert {"echo", "relay"} <= mixed.plans().keys()
    assert mixed.run(counted.submit().id).wait(30).value == [1, 2]
    for use, cause in ((unreadable.submit, "OSError"), (other.submit, "other numbers"), (mixed.load, "OSError")):
        with pytest.raises(DefinitionError, match=cause):
            use()
