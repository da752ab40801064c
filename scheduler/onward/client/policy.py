"""Live policy. Code gives the defaults, the policy file overrides them, and `set` overrides both."""

import logging
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from onward.client.operating import operator
from onward.client.report import moment
from onward.coordinator import overrides
from onward.errors import PolicyError
from onward.flows.names import nearest
from onward.flows.plan import Plan
from onward.ledger import config
from onward.ledger.config import Config, Layer
from onward.runtime.app_runtime import STANDARD_QUEUES, AppRuntime

logger = logging.getLogger("onward")

DEFAULT_FILE = Path("config/policy.toml")
Scope = Literal["queue", "flow", "step"]


@dataclass(frozen=True)
class Setting:
    """One value in force. `source` is "code", "file" or "live"."""

    target: str
    key: str
    value: Any
    source: str


@dataclass(frozen=True)
class PolicyChange:
    """One entry of the history."""

    at: datetime
    action: str
    by: str
    settings: dict[str, Any]


@dataclass(frozen=True)
class PolicyFile:
    """A file's settings, and the app that it says it is for."""

    path: Path
    app: str | None
    layer: Layer


def read_policy_file(path: Path) -> PolicyFile:
    """Tables are `[flow]` and `[flow.step]`. Raises `PolicyError` with the file, and the line if it has one."""
    try:
        document = tomllib.loads(text := path.read_text("utf-8-sig"))
    except OSError as error:
        raise PolicyError(f"{path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        raise PolicyError(f"{path}: {error}: {line!r:.120}") from None
    except UnicodeError:
        raise PolicyError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    app = document.pop("app") if isinstance(document.get("app"), str) else None
    layer: Layer = {}
    for flow, table in document.items():
        if not isinstance(table, dict):
            raise PolicyError(f"{path}: {flow} stands outside a table; put it under [FLOW] or [FLOW.STEP]")
        for key, value in table.items():
            target, settings = (f"{flow}.{key}", value) if isinstance(value, dict) else (flow, {key: value})
            layer.setdefault(target, {}).update(settings)
    return PolicyFile(path, app, layer)


class LivePolicy:
    """An app's policy: `app.policy`. Every worker follows a change within a second."""

    def __init__(self, runtime: AppRuntime, known_plans: Callable[[], dict[str, Plan]]) -> None:
        self._runtime, self._known_plans = runtime, known_plans

    def show(self, target: str | None = None) -> list[Setting]:
        """Each value in force and where it comes from: for one flow or step, or for all."""
        plans, policy = self._known_plans(), self._runtime.follow_policy()
        flow, step = overrides.locate(plans, target) if target else (None, None)
        return [
            setting
            for plan in ([flow] if flow else plans.values())
            for setting in _settings(policy.applied_to(plan), policy.config)
            if step is None or setting.target == f"{plan.name}.{step.name}"
        ]

    def set(self, target: str, /, *, by: str | None = None, **settings: object) -> None:
        """Change settings of "FLOW" or "FLOW.STEP". A bad change is refused whole."""
        if not settings:
            raise PolicyError("give at least one setting, as in max_retries=2")
        changes = overrides.checked(self._known_plans(), {target: settings})

        def change(stored: Config) -> None:
            for path, values in changes.items():
                stored.live.setdefault(path, {}).update(values)

        self._change(change, "set", changes, by)

    def unset(self, target: str, /, *keys: str, by: str | None = None) -> None:
        """Take back some of a target's live settings, or all of them."""
        plans, live = self._known_plans(), self._runtime.follow_policy().config.live
        try:
            plan, step = overrides.locate(plans, target)
            own = live.get(overrides.reach(plans, plan, step, "")[0], {})
            paths = {key: overrides.reach(plans, plan, step, key) for key in keys or own}
        except PolicyError:
            if target not in live:
                raise
            paths = {key: [target] for key in keys or live[target]}  # a step that the code no longer has
        if not paths:
            raise PolicyError(f"{target} has no live settings")
        for key, found in paths.items():
            if not any(key in live.get(path, {}) for path in found):
                raise PolicyError(f"{target} has no live setting {key!r}{nearest(key, live.get(found[0], ()))}")

        def change(stored: Config) -> None:
            for key, found in paths.items():
                for path in found:
                    stored.live.get(path, {}).pop(key, None)
            stored.live = {path: values for path, values in stored.live.items() if values}

        self._change(change, "unset", {target: list(paths)}, by)

    def apply(self, path: str | Path, *, by: str | None = None) -> None:
        """Make a file the policy file in force, in place of the last one. Live settings stay above it."""
        layer = self.checked_file(read_policy_file(Path(path)))
        self._change(lambda stored: setattr(stored, "file", layer), f"apply {Path(path).name}", layer, by)

    def own_file(self) -> PolicyFile | None:
        """The policy file that this process would bring as a worker."""
        chosen = self._runtime.settings.policy_file
        path = chosen or DEFAULT_FILE
        if not chosen and not path.exists():
            return None
        file = read_policy_file(path)
        if not chosen and file.app not in (None, self._runtime.catalog.name):
            logger.warning("%s is for the app %r, so %r passes it over", path, file.app, self._runtime.catalog.name)
            return None
        return file

    def history(self, limit: int = 50) -> list[PolicyChange]:
        """The latest changes, newest first."""
        return [PolicyChange(moment(at), **change) for at, change in config.read_history(self._runtime.ledger, limit)]

    def pause(self, scope: Scope, name: str, *, by: str | None = None) -> None:
        """Start nothing more of a queue, a flow or a "FLOW.STEP". What is running finishes."""
        key = self._pause_key(scope, name)
        self._change(lambda stored: stored.paused.update({key: True}), "pause", {scope: name}, by)

    def resume(self, scope: Scope, name: str, *, by: str | None = None) -> None:
        """Let what was paused go on."""
        key = f"{scope}:{name}" if f"{scope}:{name}" in self.paused() else self._pause_key(scope, name)
        self._change(lambda stored: stored.paused.pop(key, None), "resume", {scope: name}, by, resumed=key)

    def paused(self) -> list[str]:
        """What is paused, as "queue:NAME", "flow:NAME" and "step:FLOW.STEP"."""
        return sorted(self._runtime.follow_policy().config.paused)

    def _pause_key(self, scope: Scope, name: str) -> str:
        plans, policy = self._known_plans(), self._runtime.follow_policy()
        known = {
            "queue": {
                *STANDARD_QUEUES,
                *(queue for plan in plans.values() for queue in policy.applied_to(plan).queues),
            },
            "flow": set(plans),
            "step": {f"{plan.name}.{step.name}" for plan in plans.values() for step in plan.steps},
        }
        if scope not in known:
            raise PolicyError(f"{scope!r} cannot be paused; say 'queue', 'flow' or 'step'")
        if name not in known[scope]:
            raise PolicyError(f"there is no {scope} {name!r}{nearest(name, known[scope])}")
        return f"{scope}:{name}"

    def checked_file(self, file: PolicyFile) -> Layer:
        """A file's settings as they are stored. Raises `PolicyError`."""
        if file.app not in (None, name := self._runtime.catalog.name):
            raise PolicyError(f"{file.path} is for the app {file.app!r}, and this is {name!r}")
        try:
            layer = overrides.checked(plans := self._known_plans(), file.layer)
            overrides.check_together(
                plans, Config(file=layer, live=self._runtime.follow_policy().config.live).overrides
            )
        except PolicyError as error:
            raise PolicyError(f"{file.path}: {error}") from None
        return layer

    def _change(
        self,
        change: Callable[[Config], object],
        action: str,
        settings: dict[str, Any],
        by: str | None,
        resumed: str | None = None,
    ) -> None:
        record = {"action": action, "by": operator(by), "settings": settings}
        while True:
            stored = config.read_config(self._runtime.ledger)
            before = stored.overrides
            change(stored)
            if stored.overrides != before:
                overrides.check_together(self._known_plans(), stored.overrides)
            if config.write_config(self._runtime.ledger, stored, record, resumed):
                return


def _settings(plan: Plan, stored: Config) -> Iterator[Setting]:
    for step in plan.steps if plan.parameters is not None else (None, *plan.steps):
        target = f"{plan.name}.{step.name}" if step else plan.name
        for key, value in overrides.settings_of(plan, step).items():
            layers = (
                name for name, layer in (("live", stored.live), ("file", stored.file)) if key in layer.get(target, {})
            )
            yield Setting(target, key, value, next(layers, "code"))
