"""Research by fixed branches and a supervisor, in which two sources conflict and a person settles it.

onward -A workers.app:app submit research '{"topic": "kettles"}'
onward -A workers.app:app runs signal RUN_ID 'conflict:price of Aurora' '"maker/kettles"'

The shops sell a kettle that the catalogue lacks, so the supervisor adds a specialist, whose price differs from
theirs. The run is WAITING until the signal names the artifact to believe. The topic "toasters" needs neither.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, JsonValue

from onward import Outcome, Retry, maybe, needs
from onward.agents import (
    Assignment,
    Decision,
    Dispatch,
    Evidence,
    Merged,
    Role,
    Rule,
    State,
    Supervision,
    merge,
    supervisor,
)
from workers.app import app
from workers.sources import Trouble, look_up

CATALOGUE = {"kettles": {"Classic": 1.2}, "toasters": {"Duo": 0.9}}
SHOPS = {"kettles": {"Classic": 25, "Aurora": 59}, "toasters": {"Duo": 30}}
REVIEWS = {"kettles": {"Classic": 4.2}, "toasters": {"Duo": 3.9}}
MAKERS = {"kettles": {"Aurora": 69}}

# Prices that were seen on one day must agree, and no source outranks another.
RULES = {"price": Rule(tolerance=timedelta(days=1))}
BRIEFLY = Retry(1, backoff=0.1)


class Brief(BaseModel):
    """What to look into."""

    topic: str
    trouble: Trouble = Trouble()


class Findings(BaseModel):
    """What was found, by claim."""

    facts: dict[str, JsonValue]
    disputed: list[str]


def observed(source: str, topic: str, about: str, values: Mapping[str, float]) -> list[Evidence]:
    """One source's page on a topic, as a claim for each product."""
    return [
        Evidence(
            artifact_id=f"{source}/{topic}",
            claim=f"{about} of {product}",
            claim_type=about,
            value=value,
            source=source,
            observed_at=datetime.now(UTC),
        )
        for product, value in values.items()
    ]


def products(found: list[Evidence]) -> set[str]:
    """The products that some evidence speaks of."""
    return {piece.claim.partition(" of ")[2] for piece in found}


@app.job(timeout=5, retry=BRIEFLY)
async def specialist(task: Assignment) -> list[Evidence]:
    """Asks the maker about the product that the goal names. Give it the brief."""
    brief = task.read("brief", Brief)
    prices = await look_up(MAKERS, brief.topic, brief.trouble)
    return observed("maker", brief.topic, "price", {name: prices[name] for name in prices if name in task.goal})


research = app.flow("research", input=Brief, output=Findings, conflict_timeout=timedelta(hours=1))


@research.step(timeout=5, retry=BRIEFLY)
async def catalogue(brief: Brief = research.input) -> list[Evidence]:
    """The products that are known."""
    return observed("catalogue", brief.topic, "weight", await look_up(CATALOGUE, brief.topic, brief.trouble))


@research.step(timeout=5, retry=BRIEFLY)
async def shops(brief: Brief = research.input) -> list[Evidence]:
    """The products that are on sale."""
    return observed("shops", brief.topic, "price", await look_up(SHOPS, brief.topic, brief.trouble))


@research.step(timeout=5, retry=BRIEFLY)
async def reviews(brief: Brief = research.input) -> list[Evidence]:
    """What buyers think."""
    return observed("reviews", brief.topic, "rating", await look_up(REVIEWS, brief.topic, brief.trouble))


@supervisor(research, name="follow_up", roles=[Role(specialist, cost=2)], budget=6, max_rounds=4, timeout=5)
def rule_based_decider(
    state: State,
    brief: Brief = research.input,
    known: list[Evidence] = needs(catalogue),
    on_sale: list[Evidence] = needs(shops),
) -> Decision:
    """Send the specialist after each product that is on sale and not known. A model's call would go here."""
    (role,) = state.roles
    done = {result.goal for result in state.results}
    goals = [f"Look up {product}" for product in sorted(products(on_sale) - products(known))]
    dispatches = [
        Dispatch(
            role=role.name,
            goal=goal,
            inputs=["brief"],
            expects=role.returns,
            reason="The shops sell it, and the catalogue does not have it",
            budget=role.cost,
        )
        for goal in goals
        if goal not in done
    ]
    return Decision(dispatches=dispatches) if dispatches else Decision(stop=True, reason="No unknown product is left")


@research.step()
def weigh(
    known: list[Evidence] = needs(catalogue),
    on_sale: list[Evidence] = needs(shops),
    rated: Outcome[list[Evidence]] = maybe(reviews),
    followed_up: Supervision = needs(rule_based_decider),
) -> Merged:
    """Merge all of it. A conflict holds the run, and a ruling runs this step again."""
    added = [piece for answer in followed_up.values(specialist) for piece in answer]
    return merge([*known, *on_sale, *(rated.value if rated.ok else []), *added], rules=RULES)


@research.result()
def findings(merged: Merged = needs(weigh)) -> Findings:
    """The facts, and the conflicts that a person chose to keep."""
    facts = {claim: fact.value for claim, fact in merged.facts.items()}
    return Findings(facts=facts, disputed=[conflict.claim for conflict in merged.conflicts])
