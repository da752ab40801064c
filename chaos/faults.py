"""The faults of a chaos run. They touch only the processes and the server that it started."""

import contextlib
import itertools
import os
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable

import psutil

from onward.admin.inner import runtime_of
from onward.ledger import releases
from onward.ledger.keys import Key
from onward.ledger.queues import message_lists
from tests.faults.proxy import Proxy
from tests.support.cluster import Cluster, Worker
from tests.support.journal import until

PROCESSES = 2
QUEUES = ("default", "side", "fallback", "compensation")
# Short, so that a worker's absence can outlast its lease, or its grace period too.
TIMES = {"ONWARD_LEASE": "3", "ONWARD_GRACE": "3"}
KEEP_KEYS = (100_000, 200_000)  # all that tells the older release from the newer
ABSENCES = (4.5, 8.0)
# Each pass over the deck has every fault, in a new order.
DECK = (
    "kill a child", "kill a child", "kill a worker", "freeze a worker", "restart a worker", "cut a drain short",
    "kill Redis", "stall Redis", "drop connections", "delete messages", "double messages", "push garbage",
    "cut a worker off", "lose timers and entries", "break the sweep", "lose announcements", "purge what must stay",
)  # fmt: skip


class Saboteur:
    """Keeps one worker for each of `pools`, and breaks things. Faults overlap, but one worker is always left alone."""

    deck: tuple[str, ...] = DECK

    def __init__(self, cluster: Cluster, pools: list[str], chance: random.Random) -> None:
        self._cluster, self._pools, self._chance = cluster, pools, chance
        self._starting = threading.Lock()
        self._keeps: dict[int, int] = {}
        self._proxy = Proxy(cluster.server.port)  # the first worker's way to Redis
        self.workers = [self._start(seat) for seat in range(len(pools))]
        for worker in self.workers:
            worker.ready()
        self._mending: dict[int, threading.Thread] = {}
        self._deck = itertools.chain.from_iterable(chance.sample(self.deck, len(self.deck)) for _ in itertools.count())
        self.done: Counter[str] = Counter()
        self.touched: Counter[str] = Counter()
        self.frozen: set[int] = set()
        self.complaints: list[str] = []

    def _start(self, seat: int) -> Worker:
        with self._starting:
            self._cluster.pool = self._pools[seat]
            way = {"ONWARD_REDIS_URL": self._proxy.url} if seat == 0 and "cut a worker off" in self.deck else {}
            # Replacements are in turn of a newer release and of the first, as in a rollout that stalls.
            started = len(self._cluster.workers)
            self._keeps[seat] = KEEP_KEYS[started >= len(self._pools) and started % 2 == 0]
            release = {"ONWARD_KEEP_KEYS": str(self._keeps[seat])}
            return self._cluster.start_worker(PROCESSES, wait=False, env=TIMES | way | release)

    def strike(self, submit: Callable[[], None]) -> None:
        """Inject the next fault, just after `submit` has given the workers something to do."""
        name = next(self._deck)
        fault = getattr(self, f"_{name.lower().replace(' ', '_')}")
        if name.endswith(("child", "worker", "short")):
            seat = self._free_seat()
            submit()
            time.sleep(self._chance.uniform(0, 0.04))
            fault(seat)
        else:
            submit()
            fault()
        self.done[name] += 1

    def wait_until_mended(self) -> None:
        """Return once every worker runs again."""
        for thread in self._mending.values():
            thread.join()

    def check_release(self) -> None:
        """Every worker is announced, and the newest release among them is in force."""
        ledger, wanted = runtime_of(self._cluster.app).ledger, (len(self.workers), max(self._keeps.values()) * 1000)

        def in_force() -> tuple[int, int | None]:
            retention = releases.read_retention(ledger)
            return len(releases.announced_workers(ledger)), retention.keep_keys if retention else None

        try:
            until(lambda: in_force() == wanted, 30)
        except AssertionError:
            self.complaints.append(f"the announced workers and their retention are {in_force()}, not {wanted}")

    def _free_seat(self) -> int:
        pick = self._chance.random()
        while True:
            busy = {seat for seat, thread in self._mending.items() if thread.is_alive()}
            if len(free := [seat for seat in range(len(self.workers)) if seat not in busy]) > 1:
                return free[int(pick * len(free))]
            time.sleep(0.05)

    def _mend(self, seat: int, how: Callable[[], object]) -> None:
        def mend() -> None:
            try:
                how()
            except Exception as error:
                self.complaints.append(f"worker {self.workers[seat].log_path.name}: {error}")

        self._mending[seat] = threading.Thread(target=mend, daemon=True)
        self._mending[seat].start()

    def _replace(self, seat: int) -> None:
        """As a supervisor would. A worker that starts while Redis is away says so and exits."""
        self.workers[seat].kill()
        while True:
            worker = self.workers[seat] = self._start(seat)
            try:
                worker.ready()
                return
            except AssertionError:
                if worker.process.poll() is None or "is not available" not in worker.log:
                    raise

    def _kill_a_child(self, seat: int) -> None:
        pick = self._chance.random()
        with contextlib.suppress(ProcessLookupError, IndexError, psutil.Error):
            children = self.workers[seat].children()
            os.kill(children[int(pick * len(children))], signal.SIGKILL)

    def _kill_a_worker(self, seat: int) -> None:
        self.workers[seat].kill()
        self._mend(seat, lambda: self._replace(seat))

    def _freeze_a_worker(self, seat: int) -> None:
        worker = self.workers[seat]
        self.frozen.add(worker.pid)
        worker.signal_all(signal.SIGSTOP)
        absence = self._chance.choice(ABSENCES)
        self._mend(seat, lambda: (time.sleep(absence), worker.signal_all(signal.SIGCONT)))

    def _cut_a_worker_off(self) -> None:
        self.wait_until_mended()
        self.frozen.add(self.workers[0].pid)
        self._proxy.cut()
        absence = self._chance.choice(ABSENCES)
        self._mend(0, lambda: (time.sleep(absence), setattr(self._proxy, "is_cut", False)))

    def _lose_timers_and_entries(self) -> None:
        prefix = f"{self._cluster.app.name}:"
        with self._cluster.redis as client:
            lost = client.zpopmin(prefix + "due", 3) + (client.lpop(prefix + "ready:default:normal", 3) or [])
        self.touched["timers and entries lost"] += len(lost)

    def _break_the_sweep(self) -> None:
        """For a moment, a timer of a kind that the sweep does not know fails each batch that it is in."""
        with self._cluster.redis as client:
            client.zadd(f"{self._cluster.app.name}:due", {"broken|timer": 0})
            time.sleep(1.2)
            client.zrem(f"{self._cluster.app.name}:due", "broken|timer")

    def _restart_a_worker(self, seat: int) -> None:
        def restart() -> None:
            if code := self.workers[seat].stop(60):
                self.complaints.append(f"{self.workers[seat].log_path.name}: its drain ended with status {code}")
            self._replace(seat)

        self._mend(seat, restart)

    def _cut_a_drain_short(self, seat: int) -> None:
        self.workers[seat].signal_all(signal.SIGTERM)
        time.sleep(self._chance.uniform(0, 0.05))
        self._kill_a_worker(seat)

    def _kill_redis(self) -> None:
        self._cluster.server.kill()
        time.sleep(self._chance.uniform(0, 1))
        self._cluster.server.start()

    def _stall_redis(self) -> None:
        os.kill(self._cluster.server.pid, signal.SIGSTOP)
        time.sleep(self._chance.choice([0.5, 2, 4]))
        os.kill(self._cluster.server.pid, signal.SIGCONT)

    def _lose_announcements(self) -> None:
        with self._cluster.redis as client:
            client.delete(*(f"{self._cluster.app.name}:{key}" for key in (Key.RELEASES, Key.WORKER_RELEASES)))

    def _purge_what_must_stay(self) -> None:
        """A failed run has its dead letter. The audit misses any run that is deleted."""
        statuses = ["PENDING", "RUNNING", "WAITING", "COMPENSATING", "FAILED"]
        self.touched["runs that a purge spared"] += self._cluster.app.runs.purge(status=statuses).seen

    def _drop_connections(self) -> None:
        with self._cluster.redis as client:
            for kind in ("normal", "pubsub"):
                client.client_kill_filter(_type=kind)

    def _on_queues(self, what: str, script: str) -> None:
        """Run a script on each queue's list, and count the items that it takes or adds."""
        queues = [key for queue in QUEUES for key in message_lists(self._cluster.app.name, queue)]
        counting = (
            "local count = 0 for _, list in ipairs(KEYS) do local before = redis.call('LLEN', list) "
            f"{script} count = count + math.abs(redis.call('LLEN', list) - before) end return count"
        )
        give_up = time.monotonic() + 1
        with self._cluster.redis as client:
            while not (count := client.eval(counting, len(queues), *queues)) and time.monotonic() < give_up:
                time.sleep(0.001)
        self.touched[what] += count

    def _delete_messages(self) -> None:
        self._on_queues("messages deleted", "redis.call('DEL', list)")

    def _double_messages(self) -> None:
        script = "for _, item in ipairs(redis.call('LRANGE', list, 0, 50)) do redis.call('RPUSH', list, item) end"
        self._on_queues("messages doubled", script)

    def _push_garbage(self) -> None:
        self._on_queues("items of garbage", """redis.call('RPUSH', list, 'garbage', '{"properties": {}}', '[1]')""")
