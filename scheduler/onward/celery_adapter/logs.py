"""In a worker, every record of the standard `logging` module says which attempt it came from."""

import logging
from typing import Any

from celery import Celery

from onward.flows.context import current

WORKER_FORMAT = "[%(asctime)s: %(levelname)s/%(processName)s] %(onward_prefix)s%(message)s"
_OUTSIDE = {"onward_run": "", "onward_step": "", "onward_role": "", "onward_attempt": 0, "onward_prefix": ""}


def install(celery: Celery) -> None:
    """The attributes have a prefix, since `logging` refuses an `extra=` that repeats the name of one."""
    make_record = logging.getLogRecordFactory()

    def make_marked_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record, attempt = make_record(*args, **kwargs), current()
        if attempt is None:
            record.__dict__.update(_OUTSIDE)
            return record
        step, role, number = f"{attempt.flow}.{attempt.step}", attempt.role, attempt.attempt
        record.__dict__.update(
            onward_run=attempt.run_id,
            onward_step=step,
            onward_role=role,
            onward_attempt=number,
            onward_prefix=f"{attempt.run_id} {step} {role} #{number}: ",
        )
        return record

    logging.setLogRecordFactory(make_marked_record)
    celery.conf.update(worker_log_format=WORKER_FORMAT, worker_hijack_root_logger=False)
