"""Celery's messages, as kombu keeps them in Redis.

The scripts push them, so that a change and its message are one atomic step. A contract test holds these templates to
what Celery's own canvas publishes. Their slots are for Lua's `string.format`.
"""

import json
from typing import Any

from onward.ledger.keys import Key

OWN_TASKS = WORK_TASK, JOIN_TASK = "onward.work", "onward.join"

KOMBU_LEVELS = {"high": 0, "normal": 3, "low": 6}
KOMBU_WAKE_LEVEL = 9
KOMBU_LIST_SUFFIXES = {level: f"\x06\x16{level}" if level else "" for level in (*KOMBU_LEVELS.values(), 9)}
MESSAGE_TIME_PATTERN = '"delivery_tag":"onward%-(%d+)'


def celery_queue(app: str, queue: str) -> str:
    """A queue's name in Celery."""
    return f"{app}:{Key.CELERY_QUEUE}{queue}"


def _template(task: str, args: list[str], chord: dict[str, Any] | None = None, **headers: str) -> str:
    body = [args, {}, {"callbacks": None, "errbacks": None, "chain": None, "chord": chord}]
    message = {
        "body": json.dumps(body),
        "content-encoding": "utf-8",
        "content-type": "application/json",
        "headers": {"lang": "py", "task": task, "id": "%s", **headers},
        "properties": {
            "priority": "%d",
            "delivery_tag": "onward-%s",
            "delivery_info": {"exchange": "", "routing_key": "%s"},
        },
    }
    return json.dumps(message, separators=(",", ":")).replace('"%d"', "%d")


_BODY: dict[str, Any] = {
    "task": JOIN_TASK,
    "args": [],
    "kwargs": {},
    "options": {"task_id": "%s"},
    "subtask_type": None,
}

WAKE_MESSAGE = _template(WORK_TASK, [])
HEADER_MESSAGE = _template(WORK_TASK, [], _BODY | {"immutable": True}, group="%s", group_index="%d")
BODY_MESSAGE = _template(JOIN_TASK, ["%s"])
