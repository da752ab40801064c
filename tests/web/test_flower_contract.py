"""What web/flower_parts.py takes from Flower. A failure here means that a new Flower has moved something."""

import inspect
import re
from pathlib import Path

import flower.app
import flower.events
import flower.inspector
import flower.urls
import pytest
from celery import Celery

import onward
from onward.web import flower_parts


@pytest.mark.parametrize("name", flower_parts.INSERTS)
def test_each_template_has_its_place_for_ours(name):
    marker, _ = flower_parts.INSERTS[name]
    assert Path(flower.urls.settings["template_path"], name).read_text().count(marker) == 1


def test_what_workers_say_passes_through_one_method():
    source = inspect.getsource(flower.inspector.Inspector)
    assert list(inspect.signature(flower.inspector.Inspector._on_update).parameters)[1:] == [
        "workername",
        "method",
        "response",
    ]
    assert source.count("self.workers[") == 1
    assert "partial(self._on_update," in source
    assert f'"{flower_parts.NO_WORKER_ANSWERED}"' in source


def test_the_constructors_take_what_we_pass():
    assert list(inspect.signature(flower.app.Flower).parameters)[:4] == ["options", "capp", "events", "io_loop"]
    assert '"*": self.on_event' in inspect.getsource(flower.events.Events.run)


def test_flower_asks_for_tokens_and_refuses_changes_when_read_only():
    assert flower.urls.settings["xsrf_cookies"] is True
    handlers = {route[1] for route in flower.urls.handlers if isinstance(route, tuple) and route[0].startswith("/api")}
    changing = [handler for handler in handlers if handler.post.__module__.startswith("flower")]
    assert changing
    for handler in changing:
        assert "read_only" in inspect.getsource(handler.post), handler


def test_a_flood_of_events_is_filed_in_turns_and_only_the_latest_are_kept():
    turns = []

    class Loop:
        add_callback = turns.append

    options = flower.app.default_options.as_dict() | {"max_tasks": 100}
    events = flower_parts.PacedEvents(Celery(set_as_current=False), Loop, type("Options", (), options))
    for number in range(1000):
        times = {"timestamp": number + 1, "local_received": number + 1, "clock": number}
        events.on_event({"type": "task-succeeded", "uuid": str(number), "hostname": "worker", **times})
    turns.pop()()
    assert len(events.state.tasks) == flower_parts.EVENTS_PER_TURN
    while turns:
        turns.pop()()
    assert (events.state.event_count, sorted(events.state.tasks)) == (300, [str(n) for n in range(900, 1000)])


def test_no_other_module_imports_flower():
    sources = Path(onward.__file__).parent.rglob("*.py")
    importing = [path.name for path in sources if re.search(r"^\s*(from|import) flower\b", path.read_text(), re.M)]
    assert importing == ["flower_parts.py"]
