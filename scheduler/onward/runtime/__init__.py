"""The runtime: executing steps, and the only code that speaks Celery."""
