"""Two Onward apps with the same job, and a Celery app of the user's own."""

import os

from celery import Celery, shared_task

from onward import App

celery = Celery("theirs", broker=os.environ.get("CELERY_BROKER_URL"), backend=os.environ.get("CELERY_BROKER_URL"))


@shared_task(name="whose")
def whose():
    return os.getppid()


def make(name):
    made = App(name)

    @made.job()
    def where() -> str:
        return f"{name} {os.getppid()}"

    @made.job()
    def delegate() -> str:
        return whose.delay().id

    @made.celery.task(name="add", shared=False)
    def add(numbers):
        return sum(numbers)

    return made


app, other = make("first"), make("second")
