"""Asking a worker about itself through Celery's remote control."""

from onward import App


def shown_to_flower(cluster, worker_name):
    """The worker's settings and statistics, as text."""
    with App(cluster.app.name, cluster.url).celery as celery:
        inspect = celery.control.inspect([worker_name], timeout=10)
        return f"{inspect.conf()[worker_name]} {inspect.stats()[worker_name]}"
