"""An order in three writes, against a service that drops connections. Nobody is charged twice.

python -m workers.order_service
onward -A workers.app:app submit order '{"id": "A-100", "product": "kettle", "cents": 4990}'
"""

import json
import os
from http import HTTPStatus
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from pydantic import BaseModel, Field

from onward import NOTHING, Nothing, Retry, context, needs
from workers.app import app
from workers.order_service import DEFAULT_PORT

URL_VARIABLE = "ONWARD_EXAMPLE_SERVICE"
PERSISTENTLY = Retry(12, backoff=0.02, max_backoff=5)
_direct = build_opener(ProxyHandler({}))


class Order(BaseModel):
    """What a customer buys."""

    id: str
    product: str
    cents: int = Field(gt=0)


class Receipt(BaseModel):
    """The service's proof of a write."""

    id: str


def call(method: str, path: str, body: Order | None = None) -> Receipt:
    """One request. Its errors are left as they are: Onward knows what each means for a write."""
    base = os.environ.get(URL_VARIABLE, f"http://127.0.0.1:{DEFAULT_PORT}")
    data = body.model_dump_json().encode() if body else None
    request = Request(base + path, data, {"Idempotency-Key": context().idempotency_key}, method=method)
    with _direct.open(request, timeout=context().remaining) as response:
        return Receipt.model_validate(json.load(response))


def find(collection: str) -> Receipt | Nothing:
    """The receipt of the write that was made under this step's key, if one was."""
    try:
        return call("GET", f"/{collection}/{context().idempotency_key}")
    except HTTPError as error:
        if error.code == HTTPStatus.NOT_FOUND:
            return NOTHING
        raise


order = app.flow("order", input=Order, output=Receipt)


@order.step(effect=True, idempotent=True, retry=PERSISTENTLY, timeout=30)
def reserve(bought: Order = order.input) -> Receipt:
    """Set the product aside. The service keeps one reservation a key, so a retry is always safe."""
    return call("PUT", "/reservations", bought)


@order.step(effect=True, retry=PERSISTENTLY, timeout=30)
def charge(bought: Order = order.input, _reservation: Receipt = needs(reserve)) -> Receipt:
    """Take the money. The service applies every charge that it is sent, so a blind retry would charge twice."""
    return call("POST", "/charges", bought)


@charge.reconcile(retry=PERSISTENTLY, timeout=30)
def find_charge() -> Receipt | Nothing:
    """Whether a charge whose reply was lost went through."""
    return find("charges")


@order.result(effect=True, retry=PERSISTENTLY, timeout=30)
def ship(bought: Order = order.input, _payment: Receipt = needs(charge)) -> Receipt:
    """Send the parcel. If the carrier refuses it, the charge and then the reservation are undone."""
    return call("POST", "/shipments", bought)


@ship.reconcile(retry=PERSISTENTLY, timeout=30)
def find_shipment() -> Receipt | Nothing:
    """Whether a shipment whose reply was lost was booked."""
    return find("shipments")
