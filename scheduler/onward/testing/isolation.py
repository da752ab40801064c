"""Pointing an app at a private Redis for a while."""

import atexit
import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from pydantic import SecretStr

from onward.admin.inner import parts_of, runtime_of
from onward.app import App
from onward.flows.names import MAX_SECONDS
from onward.ledger.address import parse_url
from onward.ledger.ledger import Ledger
from onward.private_redis import PrivateRedis
from onward.runtime.app_runtime import AppRuntime
from onward.settings import read_settings

_numbers = itertools.count(1)


@cache
def _server_url(pid: int) -> str:
    """One server for each process, until it exits."""
    server = PrivateRedis(Path(tempfile.mkdtemp(prefix="onward-kit-"))).start()
    # Its input ends when this process does, even if that is killed and runs no exit handler.
    cleaner = subprocess.Popen(
        ["sh", "-c", 'read -r _; kill -9 "$0"; rm -rf "$1"', str(server.pid), server.directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )

    @atexit.register
    def remove() -> None:
        if os.getpid() == pid:
            cleaner.communicate(b"\n")
            server.kill()

    return server.url


@contextmanager
def isolated(app: App, policy_file: Path | None) -> Iterator[None]:
    """Give the app an empty ledger on virtual time, and afterwards all that it had before."""
    url = _server_url(os.getpid())
    private = AppRuntime(runtime_of(app).catalog, url)
    changed = {"redis_url": SecretStr(url), **dict.fromkeys(("keep_completed", "keep_other", "keep_keys"), MAX_SECONDS)}
    private.settings = read_settings().model_copy(
        update=changed | ({"policy_file": policy_file} if policy_file else {})
    )
    # A name of its own, since the scripts remember things by name that no flush would clear.
    private.ledger = Ledger(f"{app.name}-{next(_numbers)}", parse_url(url), virtual_time=True)
    before = [(part, dict(vars(part))) for part in parts_of(app)]
    _become(runtime_of(app), vars(private))
    try:
        yield
    finally:
        private.ledger.link.close()
        for part, attributes in before:
            _become(part, attributes)


def _become(part: object, attributes: dict[str, object]) -> None:
    """In place, since flows and handles keep references to the app's parts."""
    vars(part).clear()
    vars(part).update(attributes)
