"""What this process would announce as a worker."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onward.flows.names import MAX_SECONDS
from onward.ledger import fleet
from onward.ledger.releases import Release, Retention, digest_of
from onward.ledger.schedules import Spec
from onward.runtime.releases import LETTER_JOB

if TYPE_CHECKING:
    from onward.client.app import App


def checked_release(app: "App", schedules: Sequence[Spec] = ()) -> Release:
    """Check the flows, the server and the policy file, and gather them into a release."""
    app.load()
    fleet.check_server(app._host.ledger)
    settings, file = app._host.settings, app.policy.own_file()
    flows = {name: graph.plan.digest for name, graph in app._host.catalog.graphs.items()}
    keeps = (settings.keep_completed, settings.keep_other, settings.keep_keys)
    return Release(
        flows=flows,
        schedules=sorted(schedules, key=lambda spec: spec.name),
        retention=Retention(*(int(min(seconds, MAX_SECONDS) * 1000) for seconds in keeps)),
        letter_job=flows.get(LETTER_JOB),
        policy_name=file.path.name if file else "",
        policy_digest=digest_of(file.layer) if file else "",
        policy=app.policy.checked_file(file) if file else {},
    )
