"""A master with replicas, and the sentinels that watch them."""

import subprocess
from contextlib import ExitStack, suppress

import redis

from onward.private_redis import PrivateRedis, find_server, free_port
from tests.support.journal import until

NAME = "main"


def client_of(port):
    return redis.Redis("127.0.0.1", port, protocol=2, retry=None)


class Group(ExitStack):
    """Without `quick`, the servers and the sentinels have Redis's default times."""

    def __init__(self, folder, *, replicas=2, sentinels=3, quick=True, durable=False):
        super().__init__()
        self._folder, self._quick, self._durable = folder, quick, durable
        self.servers, self.sentinels, self.sentinel_processes = [], [], []
        try:
            self._add_server()
            for _ in range(replicas):
                self.add_replica()
            for _ in range(sentinels):
                self._add_sentinel(quorum=sentinels // 2 + 1)
            for port in self.sentinels:
                until(lambda port=port: self._sees_all(port, sentinels))
        except BaseException:
            self.close()
            raise

    @property
    def url(self):
        places = ",".join(f"127.0.0.1:{port}" for port in self.sentinels)
        return f"sentinel://{places}/{NAME}/0" if places else self.servers[0].url

    @property
    def master(self):
        if not self.sentinels:
            return self.servers[0]
        _, port = client_of(self.sentinels[-1]).sentinel_get_master_addr_by_name(NAME)
        return next(server for server in self.servers if server.port == port)

    def add_replica(self, port=None):
        """One that follows the master, or whatever is at `port`."""
        replica = self._add_server("--replicaof", "127.0.0.1", str(port or self.master.port))
        until(lambda: self.online() == len(self.servers) - 1)
        return replica

    def online(self):
        """How many replicas follow the master."""
        return len(client_of(self.master.port).role()[2])

    def fail_over(self):
        """SENTINEL FAILOVER, again if the sentinels abort it. Gives the old master once a new one is named."""
        old, leader = self.master, client_of(self.sentinels[-1])

        def has_moved():
            if self.master is not old:
                return True
            with suppress(redis.ResponseError):  # one is under way, or no replica is ready
                leader.execute_command("SENTINEL", "FAILOVER", NAME)
            return False

        until(has_moved, 60)
        return old

    def _add_server(self, *options):
        options += ("--appendfsync", "no", *(("--repl-diskless-sync-delay", "0") if self._quick else ()))
        folder = self._folder / f"redis-{len(self.servers)}"
        server = PrivateRedis(folder, port=free_port(), durable=self._durable, options=options)
        self.servers.append(self.enter_context(server))
        return server

    def _add_sentinel(self, quorum):
        port, config = free_port(), self._folder / f"sentinel-{len(self.sentinels)}.conf"
        lines = [f"port {port}", "bind 127.0.0.1", f"dir {self._folder}", f"logfile {config.stem}.log"]
        lines.append(f"sentinel monitor {NAME} 127.0.0.1 {self.servers[0].port} {quorum}")
        if self._quick:
            lines += [f"sentinel down-after-milliseconds {NAME} 5000", f"sentinel failover-timeout {NAME} 10000"]
        config.write_text("\n".join(lines) + "\n")
        process = subprocess.Popen([find_server(), config, "--sentinel"])
        self.callback(process.wait)
        self.callback(process.kill)
        self.sentinels.append(port)
        self.sentinel_processes.append(process)

    def _sees_all(self, port, sentinels):
        with suppress(redis.ConnectionError), client_of(port) as client:
            linked = [one for one in client.sentinel_slaves(NAME) if one.get("master-link-status") == "ok"]
            return len(linked) == len(self.servers) - 1 and len(client.sentinel_sentinels(NAME)) == sentinels - 1
