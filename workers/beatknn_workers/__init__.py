"""Processes that run the shards of queued jobs."""
