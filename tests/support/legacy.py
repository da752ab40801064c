"""A Celery app that knows nothing of Onward. Each task notes its calls in a file named by its first argument."""

import json
import os
import signal
import time
from pathlib import Path

from celery import Celery

legacy = Celery("legacy", set_as_current=False)
legacy.conf.update(
    broker_url=os.environ.get("LEGACY_URL"), result_backend=os.environ.get("LEGACY_URL"), worker_lost_wait=0.1
)


class OutOfStock(Exception):
    pass


def calls(ticket):
    path = Path(os.environ["LEGACY_FOLDER"], ticket)
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def release(ticket):
    Path(os.environ["LEGACY_FOLDER"], f"{ticket}.go").touch()


@legacy.task(name="shop.price", bind=True, ignore_result=True)
def price(self, ticket, amount=1):
    with Path(os.environ["LEGACY_FOLDER"], ticket).open("a") as file:
        file.write(json.dumps({"id": self.request.id, "pid": os.getpid()}) + "\n")
    is_first = len(calls(ticket)) == 1
    match ticket.partition("-")[0]:
        case "flaky" if is_first:
            raise ConnectionResetError("the line dropped")
        case "retrying" if is_first:
            raise self.retry(countdown=1)  # with 0, Celery may store RETRY over the SUCCESS that follows it
        case "dying" if is_first:
            os.kill(os.getpid(), signal.SIGKILL)
        case "broken":
            raise OutOfStock("no tea")
        case "wrong":
            return "a lot"
        case "held":
            while not Path(os.environ["LEGACY_FOLDER"], f"{ticket}.go").exists():
                time.sleep(0.01)
    return amount * 2
