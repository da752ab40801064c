"""The example app: `onward -A workers.app:app worker`."""

from onward import App

app = App(
    "examples",
    include=[
        "workers.pipeline",
        "workers.shop",
        "workers.support",
        "workers.orders",
        "workers.research",
        "compensators.pipeline",
        "compensators.orders",
    ],
)
