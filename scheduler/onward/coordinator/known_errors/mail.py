"""smtplib's errors. In SMTP a 4xx reply is temporary and a 5xx reply is not."""

from onward.coordinator.known_errors.reading import ancestry_of, dig
from onward.coordinator.known_errors.signs import Effect, Sign
from onward.statuses import Kind

REFUSALS = frozenset({"SMTPSenderRefused", "SMTPRecipientsRefused", "SMTPDataError"})
"""The errors that answer a mail. Any other may come before it, or after it was accepted."""


def sign_of(error: BaseException) -> Sign | None:
    """The sign of a reply's code. A mail that all its recipients refused is retried if one of them may yet take it."""
    ancestry = ancestry_of(error)
    if "smtplib" not in ancestry.packages:
        return None
    replies = dig(error, "recipients") or {}
    found = [dig(error, "smtp_code"), *(code for code, _ in replies.values())]
    if not (codes := [code for code in found if isinstance(code, int) and 400 <= code < 600]):
        return None
    effect = Effect.NONE if ancestry.names & REFUSALS else Effect.POSSIBLE
    return Sign(Kind.TRANSIENT if min(codes) < 500 else Kind.FINAL, effect)
