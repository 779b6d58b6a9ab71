"""A client of a running service. Its methods return the API's JSON."""

from beatknn.client.api import DEFAULT_URL, Client, ServiceError

__all__ = ["DEFAULT_URL", "Client", "ServiceError"]
