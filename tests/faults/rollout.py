"""Releases of one app that differ in all that a worker announces. ROLLOUT is "old", "new" or "other"."""

import os

from onward import App, Limit, needs

RELEASE = os.environ.get("ROLLOUT", "old")
app = App("rollout")
BANK = Limit(concurrency=5, name="bank")

if RELEASE == "other":  # another team's workers, with none of the same flows

    @app.job(queue="reports")
    def report() -> None: ...

    app.schedule("reporting", run=report, every=3600)
else:

    @app.job(timeout=100 if RELEASE == "old" else 200, limit=BANK)
    def invoice() -> str:
        return RELEASE

    app.schedule(f"of-{RELEASE}", run=invoice, cron="0 6 1 1 *")

    family = app.flow("family", input=int, output=str)

    @family.child(invoice)
    def child(n: int = family.input) -> dict[str, int]:
        return {}

    @family.result()
    def parent(done: str = needs(child)) -> str:
        return done


if RELEASE == "new":

    @app.job(limit=BANK)  # from now on the old policy file reaches this job too
    def refund() -> None: ...

    @app.on_dead_letter
    def tell(letter): ...
