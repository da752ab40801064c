"""Taking back the writes of an order that failed or was cancelled. An undo may run twice, so each is a DELETE."""

from workers.orders import PERSISTENTLY, Receipt, call, charge, reserve


@charge.undo(retry=PERSISTENTLY, timeout=30)
def refund(payment: Receipt) -> None:
    """Give the money back."""
    call("DELETE", f"/charges/{payment.id}")


@reserve.undo(retry=PERSISTENTLY, timeout=30)
def release(reservation: Receipt) -> None:
    """Put the product back on sale."""
    call("DELETE", f"/reservations/{reservation.id}")
