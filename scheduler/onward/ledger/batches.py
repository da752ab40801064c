"""What makes a long submit safe to repeat: the keys that are taken, and the name of an unfinished batch."""

import os
from collections.abc import Sequence

from onward.ledger.keys import Key
from onward.ledger.ledger import Ledger
from onward.ledger.runs import PAGE

UNFINISHED_FOR = 30 * 86400


def open_batch(ledger: Ledger, digest: str) -> str:
    """A name for the inputs with this digest: the same one as last time, if that batch was never closed."""
    name = f"batch-{os.urandom(5).hex()}"
    earlier = ledger.ask("SET", f"{Key.BATCH}{digest}", name, "NX", "GET", "EX", UNFINISHED_FOR)
    return str(earlier.decode()) if earlier else name


def close_batch(ledger: Ledger, digest: str) -> None:
    """From now on the same inputs are a new batch."""
    ledger.ask("DEL", f"{Key.BATCH}{digest}")


def taken_keys(ledger: Ledger, flow: str, keys: Sequence[str]) -> dict[str, tuple[str, str]]:
    """For each of the submit keys that was used before: its run, and the digest of that run's input."""
    taken = {}
    for first in range(0, len(keys), PAGE):
        page = keys[first : first + PAGE]
        stored = ledger.link.call(("MGET", *(f"{ledger.prefix}{Key.SUBMIT_KEY}{flow}:{key}" for key in page)))
        for key, entry in zip(page, stored, strict=True):
            if entry:
                run_id, digest = entry.decode().split()
                taken[key] = (run_id, digest)
    return taken
