"""A support answer that requires the order and the policy, and can do without the news.

onward -A workers.app:app submit support '{"order": "A-100", "trouble": {"down": ["news"]}}'
"""

from pydantic import BaseModel

from onward import Outcome, Retry, maybe, needs
from workers.app import app
from workers.sources import Trouble, look_up

ORDERS = {"A-100": "left the warehouse on Monday", "A-200": "is being packed"}
POLICIES = {"uk": "A parcel that is five days late is refunded."}
NEWS = {"uk": "Snow is delaying deliveries in the north."}
BRIEFLY = Retry(1, backoff=0.1)


class Ticket(BaseModel):
    """A customer's question about an order."""

    order: str
    country: str = "uk"
    trouble: Trouble = Trouble()


support = app.flow("support", input=Ticket, output=str, timeout=60)


@support.step(timeout=5, retry=BRIEFLY)
async def order(ticket: Ticket = support.input) -> str:
    """Where the order is."""
    return await look_up(ORDERS, ticket.order, ticket.trouble)


@support.step(timeout=5, retry=BRIEFLY)
async def policy(ticket: Ticket = support.input) -> str:
    """What the customer is owed."""
    return await look_up(POLICIES, ticket.country, ticket.trouble)


@support.step(timeout=5, retry=BRIEFLY)
async def news(ticket: Ticket = support.input) -> str:
    """What may explain a delay."""
    return await look_up(NEWS, ticket.country, ticket.trouble)


@support.result()
def write(state: str = needs(order), terms: str = needs(policy), latest: Outcome[str] = maybe(news)) -> str:
    """Write the answer. It is never called without the order and the policy."""
    return f"Your order {state}. {terms} {latest.value if latest.ok else 'We could not check for delays.'}"
