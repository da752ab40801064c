"""Saving and loading a sample of stored data. `python -m tests.stored.samples FILE` makes a new one."""

import json
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

from onward.ledger.address import parse_url
from onward.ledger.ledger import Ledger
from tests.stored import sample_app as flows
from tests.support.cluster import ROOT, Cluster
from tests.support.journal import folder, seen, until

FOLDER = Path(__file__).parent
TARGET = "tests.stored.sample_app:app"

# Bytes are kept as Latin-1 text, which any byte survives and a diff can show.
READ = {"string": ("GET",), "hash": ("HGETALL",), "list": ("LRANGE", 0, -1), "set": ("SMEMBERS",)}
WRITE = {"string": "SET", "hash": "HSET", "list": "RPUSH", "set": "SADD", "zset": "ZADD"}


def dump(cluster):
    link, keys = Ledger("sample", parse_url(cluster.url)).link, {}
    for key in sorted(link.call(("KEYS", "sample:*"))):
        kind = link.call(("TYPE", key)).decode()
        verb, *args = READ.get(kind, ("ZRANGE", 0, -1, "WITHSCORES"))
        found = link.call((verb, key, *args))
        parts = [found] if kind == "string" else found[::-1] if kind == "zset" else found
        keys[key.decode("latin-1")] = [kind, *(part.decode("latin-1") for part in parts)]
    return keys


def load(client, name):
    """Store a sample behind Onward's back, and give it."""
    sample = json.loads((FOLDER / name).read_text())
    for key, (kind, *parts) in sample["keys"].items():
        client.execute_command(WRITE[kind], key.encode("latin-1"), *(part.encode("latin-1") for part in parts))
    if "sample:wirings" in sample["keys"]:  # a sample holds no expiries, and 0.1.0 gave one to the key of an ended run
        client.expire("sample:key:double:first", timedelta(days=30))
    return sample


def make(cluster):
    """Runs in every state, as a killed worker leaves them."""
    app = flows.app
    worker = cluster.start_worker(5, "default,fallback,compensation")
    app.policy.set("order.ship", max_retries=7, by="sample")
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
    more = make_more(cluster)
    runs["retrying"] = flows.flaky.submit()
    until(lambda: runs["retrying"].report().steps["flaky"].status == "FAILED_RETRYABLE")
    more["wide"] = flows.wide.submit(list(range(12)))
    seen(more["wide"], "square", 2)  # no process is free now
    worker.kill()
    runs["queued"] = flows.double.options(priority="high").submit(Decimal(3))
    for number in range(12):
        more[f"note {number}"] = flows.note.submit(number)
    for text in "abc":
        flows.plain.delay(text)
        more[f"behind {text}"] = flows.double.options(priority="high").submit(Decimal(1))
    # Otherwise the sample could not be opened before this time.
    until(lambda: not cluster.live_workers())
    ids = {name: {state: run.id for state, run in some.items()} for name, some in {"runs": runs, "more": more}.items()}
    return ids | {"keys": dump(cluster)}


def make_more(cluster):
    app = flows.app
    app.schedules.trigger("yearly").wait(20)
    app.policy.pause("flow", "memo")
    runs = {
        "paused": flows.memo.submit("later"),
        "writing": flows.transfer.submit(),
        "breaking": flows.guarded.submit(),
        "parent": flows.parent.submit(1),
        "narrow": flows.narrow.submit([0, 1, 2, 3, 4]),
        "repairing": flows.repairing.submit([1, 2, 3]),
        "streaming": flows.streaming.submit([1, 2]),
        "unopened": flows.unopened.submit([1, 2]),
        "supervised": flows.study.submit("tea"),
    }
    seen(runs["writing"], "transfer")
    seen(runs["narrow"], "square")
    seen(runs["repairing"], "store")
    until(lambda: runs["breaking"].report().steps["guarded"].error)
    runs["refused"] = flows.guarded.submit()
    until(lambda: runs["refused"].report().steps["guarded"].waiting)
    until(lambda: cluster.redis.exists("sample:runs:search:RUNNING"))
    until(lambda: runs["supervised"].report().steps["lead"].children)
    app.policy.pause("step", "study.lead")
    (folder() / "found").touch()
    until(lambda: cluster.redis.exists("sample:paused:step:study.lead"))
    return runs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Cluster(flows.app, TARGET, Path(scratch)) as own:
        Path(sys.argv[1]).write_text(json.dumps(make(own), indent=1).replace(f"{ROOT}/", "") + "\n")
