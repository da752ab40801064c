"""Everything that Onward takes from Flower. Little of it is a documented contract, so a test pins each piece."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flower.api
import flower.app
import flower.command
import flower.events
import flower.inspector
import flower.urls
import flower.views
import flower.views.monitor
import flower.views.tasks
import tornado.options
from tornado.template import Loader, Template

from onward.errors import ConfigError
from onward.flows.names import nearest

ApiHandler: Any = flower.api.BaseApiHandler
BaseHandler: Any = flower.views.BaseHandler
MetricsHandler: Any = flower.views.monitor.Metrics
TaskHandler: Any = flower.views.tasks.TaskView

OWN_TEMPLATES = Path(__file__).with_name("templates")
OWN_PREFIX = "onward/"
# In each of these templates of Flower's, one of ours is included after the given text.
INSERTS = {
    "navbar.html": ('<ul class="app-nav navbar-nav">', "onward/tabs.html"),
    "task.html": ('<div class="detail-actions">', "onward/task_link.html"),
}
NO_WORKER_ANSWERED = "Inspect method %s failed"
EVENTS_PER_TASK = 3
EVENTS_PER_TURN = 50


def read_options(argv: Sequence[str]) -> Any:
    """Flower's options, from its variables, its file and `argv`. A value may also follow its option after a space."""
    options, words, joined = tornado.options.options, list(argv), []
    while words:
        word = words.pop(0)
        name = word.lstrip("-").partition("=")[0]
        if not word.startswith("-"):
            raise ConfigError("Flower takes only options, as in --port=5555")
        if name not in options:
            raise ConfigError(f"Flower has no option {name!r}{nearest(name, options)}")
        joined.append(word if "=" in word or not words or words[0].startswith("--") else f"{word}={words.pop(0)}")
    try:
        flower.command.apply_env_options()
        flower.command.apply_options("onward flower", joined)
    except (tornado.options.Error, ValueError, OSError) as error:
        raise ConfigError(f"an option of Flower's, or a FLOWER_ variable, is wrong: {error}") from None
    options.url_prefix = (options.url_prefix or "").strip("/") or None
    return options


def make_settings() -> dict[str, Any]:
    """Tornado's settings as Flower makes them from its options, with our templates beside its own."""
    flower.command.extract_settings()
    flower.command.setup_logging()
    # Flower may well start before any worker does.
    flower.inspector.logger.addFilter(lambda record: record.msg != NO_WORKER_ANSWERED)
    logging.getLogger("kombu").setLevel(logging.WARNING)
    return {**flower.urls.settings, "template_loader": Templates(flower.urls.settings["template_path"])}


class Templates(Loader):
    """Flower's templates, and ours under "onward/"."""

    def resolve_path(self, name: str, parent_path: str | None = None) -> str:
        return name

    def _create_template(self, name: str) -> Template:
        own = name.startswith(OWN_PREFIX)
        text = (OWN_TEMPLATES / name.removeprefix(OWN_PREFIX) if own else Path(self.root, name)).read_text("utf-8")
        if name in INSERTS:
            marker, included = INSERTS[name]
            text = text.replace(marker, f'{marker}{{% include "{included}" %}}', 1)
        return Template(text, name=name, loader=self)


class PacedEvents(flower.events.Events):  # type: ignore[misc]
    """Workers can run attempts faster than Flower can file them. Pages come first, and the oldest events go."""

    def __init__(self, capp: Any, io_loop: Any, options: Any) -> None:
        super().__init__(
            capp,
            io_loop,
            db=options.db,
            persistent=options.persistent,
            enable_events=options.enable_events,
            state_save_interval=options.state_save_interval,
            max_tasks_in_memory=options.max_tasks,
            max_workers_in_memory=options.max_workers,
        )
        self._backlog: deque[dict[str, Any]] = deque(maxlen=EVENTS_PER_TASK * options.max_tasks or None)
        self._filing = False

    def on_event(self, event: dict[str, Any]) -> None:
        if not event["type"].startswith("task-"):
            super().on_event(event)  # a heartbeat that waited would show its worker as offline
            return
        self._backlog.append(event)
        if not self._filing:
            self._filing = True
            self.io_loop.add_callback(self._file_some)

    def _file_some(self) -> None:
        try:
            for _ in range(min(len(self._backlog), EVENTS_PER_TURN)):
                self.state.event(self._backlog.popleft())
        finally:
            self._filing = False
            if self._backlog:
                self._filing = True
                self.io_loop.add_callback(self._file_some)


class MaskedFlower(flower.app.Flower):  # type: ignore[misc]
    """Flower, with `mask` applied to what workers say of themselves: their settings hold the broker's URL."""

    def __init__(self, celery: Any, options: Any, io_loop: Any, mask: Callable[[Any], Any]) -> None:
        events = PacedEvents(celery, io_loop, options)
        super().__init__(options, celery, events, io_loop, **make_settings())
        store = self.inspector._on_update
        self.inspector._on_update = lambda worker, method, reply: store(worker, method, mask(reply))

    def knows_task(self, task_id: str) -> bool:
        """Whether Flower has a page for it. It knows only the latest events, and none from before its start."""
        return task_id in self.events.state.tasks
