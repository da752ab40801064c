"""A real MariaDB server of the test's own, on 127.0.0.1."""

import os
import shutil
import subprocess

from onward.private_redis import free_port
from tests.support.journal import until


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"MariaDB's {name} is not installed; scripts/test installs it"
    return found


class MariaDB:
    """The user "root" needs no password. `options` go to the server."""

    def __init__(self, folder, *options):
        self.folder, self.port = folder, free_port()
        as_root = ["--user=root"] if os.geteuid() == 0 else []
        self._common = ["--no-defaults", f"--datadir={folder / 'data'}", "--innodb-log-file-size=4M", *as_root]
        self._options = [f"--port={self.port}", "--bind-address=127.0.0.1", "--socket=socket", *options]

    def __enter__(self):
        install = [program("mariadb-install-db"), *self._common, "--auth-root-authentication-method=normal"]
        subprocess.run([*install, "--skip-test-db", "--skip-name-resolve"], check=True, capture_output=True)
        log_path = self.folder / "log"
        with log_path.open("w") as log:
            command = [program("mariadbd"), *self._common, "--skip-name-resolve", *self._options]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        until(lambda: "ready for connections" in log_path.read_text() or self.process.poll() is not None, 60)
        assert self.process.poll() is None, log_path.read_text()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
