"""`onward graph`: flows as Mermaid."""

from collections.abc import Iterator

import click

from onward.admin.inner import runtime_of
from onward.cli.loading import Target
from onward.errors import NotFoundError
from onward.flows.names import nearest
from onward.flows.plan import RUN, EdgePlan, Mode, Plan, StepPlan


@click.command()
@click.argument("flows", nargs=-1, metavar="[FLOW]...")
def graph(flows: tuple[str, ...]) -> None:
    """Draw flows as one Mermaid chart: those that are named, or all. With the app's code it needs no Redis."""
    app = Target.given().known_app()
    known = runtime_of(app).catalog.graphs or app.plans()
    for name in flows:
        if name not in known:
            raise NotFoundError(f"app {app.name!r} has no flow or job {name!r}{nearest(name, known)}")
    plans = [app.plan(name) for name in dict.fromkeys(flows or known)]
    click.echo("flowchart LR")
    for number, plan in enumerate(plans):
        click.echo(f'  subgraph f{number}["{plan.name}"]')
        click.echo("\n".join(f"    {line}" for line in _chart(plan, f"f{number}")))
        click.echo("  end")


def _chart(plan: Plan, prefix: str) -> Iterator[str]:
    # Numbered ids, since a step may be called "end" or hold a hyphen.
    ids = {step.name: f"{prefix}s{number}" for number, step in enumerate(plan.steps)}
    start = f"{prefix}in"
    if any(not edge.sources for step in plan.steps for edge in step.edges):
        yield f'{start}(["input"])'
    for step in plan.steps:
        yield ids[step.name] + _shape(step)
    for step in plan.steps:
        edges = [(edge, "when") for edge in step.when or ()] + [(edge, "") for edge in step.handlers[RUN].edges]
        yield from dict.fromkeys(
            f"{source} {_arrow(edge, label)} {ids[step.name]}"
            for edge, label in edges
            for source in [ids[name] for name in edge.sources] or [start]
        )
        for number, (role, handler) in enumerate(step.handlers.items()):
            if role != RUN:
                own = f"{ids[step.name]}h{number}"
                yield f'{ids[step.name]} -.-|{role.partition(":")[0]}| {own}("{_quoted(handler.name)}")'
                read = dict.fromkeys(source for edge in handler.edges for source in edge.sources)
                yield from (f"{ids[source]} -.-> {own}" for source in read)


def _shape(step: StepPlan) -> str:
    traits = [
        *(["map"] if step.is_map else []),
        *(["signal"] if step.is_signal else []),
        *(["write"] if step.effect else []),
        *(f"runs {child}" for child in step.child_flows),
        *([f"deadline {step.deadline:g} s"] if step.deadline else []),
        *(["result"] if step.is_result else []),
    ]
    label = f'"{step.name}<br/>({", ".join(traits)})"' if traits else f'"{step.name}"'
    if step.is_signal:
        return f">{label}]"
    return f"[[{label}]]" if step.is_map else f"[{label}]"


def _arrow(edge: EdgePlan, label: str) -> str:
    line = "-.->" if edge.mode in (Mode.MAYBE, Mode.GATHERED, Mode.ONE_OF) else "-->"
    label = label or ("" if edge.mode in (Mode.NEEDS, Mode.INPUT) else edge.mode.replace("_", " "))
    return f"{line}|{label}|" if label else line


def _quoted(name: str) -> str:
    """A handler is named after its function, which may be `<lambda>`."""
    return "".join(letter if letter.isalnum() or letter in "_-." else f"#{ord(letter)};" for letter in name)
