"""What this process would announce as a worker."""

from collections.abc import Sequence

from onward.client.client import Client
from onward.client.policy import LivePolicy
from onward.flows.names import MAX_SECONDS
from onward.ledger import server
from onward.ledger.releases import Release, Retention, digest_of
from onward.ledger.schedules import Spec
from onward.runtime.releases import LETTER_JOB


def checked_release(client: Client, policy: LivePolicy, schedules: Sequence[Spec] = ()) -> Release:
    """Check the server and the policy file, and gather them with the flows into a release."""
    server.check_server(client.runtime.ledger)
    settings, file = client.runtime.settings, policy.own_file()
    flows = {name: graph.plan.digest for name, graph in client.runtime.catalog.graphs.items()}
    keeps = (settings.keep_completed, settings.keep_other, settings.keep_keys)
    return Release(
        flows=flows,
        schedules=sorted(schedules, key=lambda spec: spec.name),
        retention=Retention(*(int(min(seconds, MAX_SECONDS) * 1000) for seconds in keeps)),
        letter_job=flows.get(LETTER_JOB),
        policy_name=file.path.name if file else "",
        policy_digest=digest_of(file.layer) if file else "",
        policy=policy.checked_file(file) if file else {},
    )
