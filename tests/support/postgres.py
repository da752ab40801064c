"""A real PostgreSQL server of the test's own, on 127.0.0.1."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from onward.private_redis import free_port
from tests.support.journal import until


def program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    found = shutil.which(name) or (debian and debian[-1])
    assert found, f"PostgreSQL's {name} is not installed; scripts/test installs it"
    return str(found)


class Postgres:
    """The user "test" needs no password, and owns the database "postgres". `settings` go to the server."""

    def __init__(self, **settings):
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's folders.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="onward-postgres-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        self.data, self.port, self.settings, self.process = self.folder / "data", free_port(), settings, None
        init = [program("initdb"), "--no-sync", "--auth=trust", "--username=test", "--no-locale", "-E", "UTF8"]
        subprocess.run([*init, self.data], user=self._user, cwd=self.folder, check=True, capture_output=True)

    @property
    def url(self):
        return f"postgresql://test@127.0.0.1:{self.port}/postgres"

    def start(self, *, wait=True):
        fixed = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": self.folder}
        options = [f"--{name}={value}" for name, value in ({"fsync": "off"} | self.settings | fixed).items()]
        log_path = self.folder / "log"
        with log_path.open("w") as log:
            command = [program("postgres"), "-D", self.data, *options]
            self.process = subprocess.Popen(command, user=self._user, cwd=self.folder, stdout=log, stderr=log)
        if wait:
            until(lambda: "ready to accept" in log_path.read_text() or self.process.poll() is not None, 60)
            assert self.process.poll() is None, log_path.read_text()
        return self

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGINT)  # a fast shutdown, which ends open sessions
            self.process.wait(60)
            self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)
