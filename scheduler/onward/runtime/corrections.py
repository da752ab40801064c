"""A replay's corrected input is checked by the flow's own type before anything of the run changes.

A caller that lacks the code stores its replay as a proposal, which the first worker to see it applies or refuses.
"""

from onward.coordinator import interventions
from onward.coordinator.decision import Decision
from onward.coordinator.state import PROPOSED_INPUT, Proposal
from onward.errors import OnwardError, UnavailableError
from onward.flows.graph import Graph
from onward.flows.plan import Plan
from onward.runtime.app_runtime import AppRuntime
from onward.statuses import RunStatus


def code_for(runtime: AppRuntime, plan: Plan) -> Graph | None:
    """The flow's code, if this process has it with the plan's type of input."""
    graph = runtime.catalog.graphs.get(plan.name)
    return graph if graph and graph.compile().input_type == plan.input_type else None


def propose(decision: Decision, request: interventions.Replay) -> str:
    """Store the replay for a worker, and give the proposal's id. The run's steps and letters stay as they are."""
    head = decision.head
    assert request.input is not None
    resolved = {name: (value or b"").decode() for name, value in request.resolved.items()}
    head.proposal = Proposal(decision.id, request.by, request.from_step or "", resolved, head.cancelled)
    head.status, head.ended, head.settled, head.cancelled = RunStatus.PENDING, False, False, False
    decision.inputs_set[PROPOSED_INPUT] = request.input
    decision.note("proposed a new input", request.by)
    decision.wake(decision.run.now)
    return decision.id


def judge(runtime: AppRuntime, decision: Decision, plan: Plan) -> None:
    """Apply or refuse the run's proposal, if this process has the code to tell."""
    head, graph = decision.head, code_for(runtime, plan)
    proposal = head.proposal
    if proposal is None or graph is None or head.cancelled:
        return
    head.proposal, head.ended, head.settled, head.cancelled = None, True, True, proposal.cancelled
    resolved = {name: text.encode() or None for name, text in proposal.resolved.items()}
    try:
        data = graph.input_codec.normalise(decision.read(PROPOSED_INPUT))
        request = interventions.Replay(plan, proposal.from_step or None, data, resolved, proposal.by)
        interventions.replay(decision.trial(), request)
    except UnavailableError:
        raise
    except OnwardError as error:
        decision.note(f"refused {error}"[:1000], "a worker", id=refusal_id(proposal.id))
    else:
        interventions.replay(decision, request)


def refusal_id(proposal_id: str) -> str:
    """The id of the note that says why a proposal was refused."""
    return f"{proposal_id} refused"
