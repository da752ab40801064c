"""Saving and loading a sample of stored data. `python -m tests.stored.samples FILE` makes a new one."""

import json
import sys
import tempfile
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from tests.stored import sample_app as flows
from tests.support.cluster import ROOT, Cluster
from tests.support.journal import seen, until

TARGET = "tests.stored.sample_app:app"

# Bytes are kept as Latin-1 text, which any byte survives and a diff can show.
READ = {"string": ("GET",), "hash": ("HGETALL",), "list": ("LRANGE", 0, -1), "set": ("SMEMBERS",)}
WRITE = {"string": "SET", "hash": "HSET", "list": "RPUSH", "set": "SADD", "zset": "ZADD"}


def dump(link):
    keys = {}
    for key in sorted(link.call(("KEYS", "sample:*"))):
        kind = link.call(("TYPE", key)).decode()
        verb, *args = READ.get(kind, ("ZRANGE", 0, -1, "WITHSCORES"))
        found = link.call((verb, key, *args))
        parts = [found] if kind == "string" else found[::-1] if kind == "zset" else found
        keys[key.decode("latin-1")] = [kind, *(part.decode("latin-1") for part in parts)]
    return keys


def load(link, keys):
    for key, (kind, *parts) in keys.items():
        link.call((WRITE[kind], key.encode("latin-1"), *(part.encode("latin-1") for part in parts)))


def make(cluster):
    """Runs in every state, as a killed worker leaves them."""
    worker = cluster.start_worker(2)
    flows.app.policy.set("order.ship", max_retries=7, by="sample")
    runs = {
        "completed": flows.double.options(key="first").submit(Decimal("1.10")),
        "failed": flows.order.submit("Zoë"),
        "waiting": flows.review.submit(Decimal(4)),
        "running": flows.batch.submit([1, 2, 3]),
        "delayed": flows.double.options(at=datetime(2099, 1, 1, tzinfo=UTC)).submit(Decimal(1)),
    }
    runs["completed"].wait(20)
    runs["failed"].wait(20, settled=True)
    until(lambda: runs["waiting"].report().status == "WAITING")
    seen(runs["running"], "held")
    runs["retrying"] = flows.flaky.submit()
    until(lambda: runs["retrying"].report().steps["flaky"].status == "FAILED_RETRYABLE")
    worker.kill()
    runs["queued"] = flows.double.options(priority="high").submit(Decimal(3))
    return {"runs": {name: run.id for name, run in runs.items()}, "keys": dump(flows.app.host.ledger.link)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Cluster(flows.app, TARGET, Path(scratch)) as own:
        Path(sys.argv[1]).write_text(json.dumps(make(own), indent=1).replace(f"{ROOT}/", "") + "\n")
