"""Releases of one app that differ in all that a worker announces. ROLLOUT is "old", "new" or "other"."""

import os

from onward import App

RELEASE = os.environ.get("ROLLOUT", "old")
app = App("rollout")

if RELEASE == "other":  # another team's workers, with none of the same flows

    @app.job(queue="reports")
    def report() -> None: ...

    app.schedule("reporting", run=report, every=3600)
else:

    @app.job(timeout=100 if RELEASE == "old" else 200)
    def invoice() -> str:
        return RELEASE

    app.schedule(f"of-{RELEASE}", run=invoice, cron="0 6 1 1 *")

if RELEASE == "new":

    @app.on_dead_letter
    def tell(letter): ...
