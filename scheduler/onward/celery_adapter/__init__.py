"""The only code that imports Celery, kombu and billiard. It runs the runtime's engine in a Celery worker."""
