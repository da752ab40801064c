"""A chaos run on a Sentinel group: a master, two replicas and three sentinels."""

import random
import time
from pathlib import Path

from chaos.faults import DECK, Saboteur
from chaos.flows import app
from tests.support.cluster import Cluster
from tests.support.journal import until
from tests.support.replicated import Group, client_of


class GroupCluster(Cluster):
    """Its server is whichever one is the master."""

    def __init__(self, target: str, folder: Path) -> None:
        self.group = Group(folder, durable=True)
        super().__init__(app, target, folder, url=self.group.url, server=self.group.master)

    @property
    def redis(self):
        return client_of(self.server.port)

    def close(self) -> None:
        super().close()
        self.group.close()


class GroupSaboteur(Saboteur):
    """Each of its own faults ends with the group whole, since losing every copy is no failover."""

    deck = (
        *(name for name in DECK if name not in ("kill Redis", "cut a worker off")),  # both know of one server only
        "force a failover", "force a failover", "kill the master", "kill a replica",
    )  # fmt: skip

    def __init__(self, cluster: GroupCluster, pools: list[str], chance: random.Random) -> None:
        super().__init__(cluster, pools, chance)
        self._group = cluster.group

    def _force_a_failover(self) -> None:
        self._group.fail_over()
        self._regroup()

    def _kill_the_master(self) -> None:
        old = self._group.master
        old.kill()
        until(lambda: self._group.master is not old, 120, "the failover")
        self._restart(old)

    def _kill_a_replica(self) -> None:
        replica = self._chance.choice([one for one in self._group.servers if one is not self._group.master])
        replica.kill()
        time.sleep(self._chance.uniform(0, 2))
        self._restart(replica)

    def _restart(self, server) -> None:
        server.start()
        client_of(server.port).replicaof("127.0.0.1", self._group.master.port)
        self._regroup()

    def _regroup(self) -> None:
        self._cluster.server = self._group.master
        until(lambda: self._group.online() == 2, 120, "the return of both replicas")
