"""Processes that run the shards of queued jobs: in Celery's pool, or with no broker beside the API."""
