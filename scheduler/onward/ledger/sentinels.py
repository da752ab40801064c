"""Following a Sentinel group's master.

After a forced failover the old master takes writes for about 10 s more, and closes no connection. So a process asks a
sentinel once a second while it uses Redis, and its connections leave a server that is no longer the master.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import redis
from redis.sentinel import MasterNotFoundError, SentinelManagedConnection, SentinelManagedSSLConnection

Place: TypeAlias = tuple[str, int]

ASK_EVERY = 1.0
LISTEN_SECONDS = 0.25


class Opinion(NamedTuple):
    """What one sentinel says. Of two that differ, the one with the later epoch is right."""

    epoch: int
    master: Place
    is_promoting: bool  # it has begun a failover, and does not name the new master yet
    replicas: int
    peers: int


class Sentinels:
    """One process's knowledge of a group, for all its threads. `moves` counts the changes of master."""

    def __init__(self, places: Sequence[Place], name: str, options: Mapping[str, Any]) -> None:
        self._places, self._name, self._options = list(places), name, options
        self._clients: dict[Place, Any] = {}
        self._latest: Opinion | None = None
        self._ask_at = 0.0
        self.moves = 0

    def is_due(self) -> bool:
        """Whether `check` would ask, and so could block."""
        return time.monotonic() >= self._ask_at

    def check(self, connection: Any) -> None:
        """Break a connection that is not to the master. While no sentinel answers, the last master stays."""
        if self.is_due():
            with suppress(MasterNotFoundError):
                self.discover_master()
        if self._latest and self._latest.master != (connection.host, connection.port):
            connection.disconnect()
            raise redis.ConnectionError("the sentinels name another master")

    def discover_master(self, _name: str = "") -> Place:
        """Ask now. redis-py calls this for each new connection."""
        opinion = self._ask_any()
        if self._latest is None or opinion.master != self._latest.master:
            opinion = max(self._ask_all(opinion))
        self._adopt(opinion)
        return opinion.master

    def has_moved(self, moves: int) -> bool:
        """Whether the master has changed since `moves` was read. It asks every sentinel."""
        with suppress(MasterNotFoundError):
            self._adopt(max(self._ask_all(self._ask_any())))
        return self.moves != moves

    def vouch_for(self, moves: int, copies: int) -> bool:
        """Whether what `copies` replicas have is safe, on the server that was the master at `moves`.

        A replica that lacks it may have been promoted, which at first only the sentinel that did so knows.
        """
        try:
            opinions = [self._ask_any()]
        except MasterNotFoundError:
            return self._latest is not None and copies >= self._latest.replicas and self.moves == moves
        first = opinions[0]
        if copies < first.replicas or self._latest is None or first.master != self._latest.master:
            opinions = self._ask_all(first)
        self._adopt(latest := max(opinions))
        is_calm = 2 * len(opinions) > first.peers + 1 and not any(one.is_promoting for one in opinions)
        return self.moves == moves and (is_calm or copies >= latest.replicas)

    def _adopt(self, opinion: Opinion) -> None:
        before, self._latest = self._latest, opinion
        if before and before.master != opinion.master:
            self.moves += 1

    def _ask_any(self) -> Opinion:
        began, errors = time.monotonic(), []
        self._ask_at = began + ASK_EVERY
        for place in self._places:
            try:
                opinion = self._ask(place)
            except redis.RedisError as error:
                errors.append(str(error))
            else:
                self._places = [place, *(other for other in self._places if other != place)]
                return opinion
        self._ask_at += 10 * (time.monotonic() - began)  # silent sentinels must not slow the calls to a healthy master
        raise MasterNotFoundError(f"no sentinel names a master for {self._name!r} ({'; '.join(errors)})")

    def _ask_all(self, first: Opinion) -> list[Opinion]:
        """The peers are those that the sentinel knows, since a URL may name only some, or a load balancer."""
        opinions = [first]
        with suppress(redis.RedisError):
            for peer in self._client(self._places[0]).sentinel_sentinels(self._name):
                if not peer["is_sdown"]:
                    with suppress(redis.RedisError):
                        opinions.append(self._ask((peer["ip"], peer["port"])))
        return opinions

    def _ask(self, place: Place) -> Opinion:
        both = self._client(place).pipeline(transaction=False)
        # The state has the old master's address until every replica has been moved, which can take minutes.
        (host, port), state = both.sentinel_get_master_addr_by_name(self._name).sentinel_master(self._name).execute()
        master = (host.decode(), port)
        is_promoting = "failover_in_progress" in state["flags"] and master == (state["ip"], state["port"])
        return Opinion(state["config-epoch"], master, is_promoting, state["num-slaves"], state["num-other-sentinels"])

    def _client(self, place: Place) -> Any:
        if place not in self._clients:
            self._clients[place] = redis.Redis(*place, protocol=2, **self._options)
        return self._clients[place]


class MasterConnection(SentinelManagedConnection):
    """A connection that breaks when its server is no longer the master."""

    def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        self.connect()  # type: ignore[no-untyped-call]  # outside a pool, redis-py would go to its default host
        self.connection_pool.sentinel_manager.check(self)
        super().send_packed_command(command, check_health)  # type: ignore[no-untyped-call]

    def can_read(self, timeout: float = 0) -> bool:
        ends = time.monotonic() + timeout
        while True:
            self.connection_pool.sentinel_manager.check(self)
            left = max(0.0, ends - time.monotonic())
            if (has_data := super().can_read(min(left, LISTEN_SECONDS))) or not left:
                return has_data


class MasterTlsConnection(MasterConnection, SentinelManagedSSLConnection):
    """The same over TLS."""
