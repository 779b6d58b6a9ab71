"""Errors whose message is written for the user: it names the cause and the cure."""


class BeatknnError(Exception):
    """Base of every error that is shown to the user. The message puts each option's name in backticks.

    `field` is the option at fault, where the message does not make that clear. `on_page` replaces a message that speaks
    of the API, for a person in a browser.
    """

    def __init__(self, *args: object, field: str | None = None, on_page: str | None = None) -> None:
        super().__init__(*args)
        self.field, self.on_page = field, on_page


class InputError(BeatknnError, ValueError):
    """The data or an option is wrong."""


class TooLargeError(InputError):
    """The input is past a stated limit."""


class UndefinedMetricError(InputError):
    """These rows or predictions give the metric no value."""


class NotFoundError(BeatknnError):
    """The thing does not exist, or the caller may not know that it does."""


class UnauthenticatedError(BeatknnError):
    """Credentials are missing or wrong."""


class ForbiddenError(BeatknnError):
    """The caller is known, and may not do this."""


class ConflictError(BeatknnError):
    """The request does not fit the present state."""


class SealedError(ConflictError):
    """The answer would tell of a sealed dataset's test targets."""


class RetryLaterError(BeatknnError):
    """The same request may succeed after `seconds`."""

    def __init__(self, message: str, seconds: int = 1, *, on_page: str | None = None) -> None:
        super().__init__(message, on_page=on_page)
        self.seconds = seconds


class QuotaError(RetryLaterError):
    """The account has used up a quota or a rate limit. `when` is for a quota that waiting alone does not free."""

    def __init__(self, message: str, seconds: int = 1, *, when: str | None = None) -> None:
        super().__init__(message, seconds)
        self.when = when


class UnavailableError(RetryLaterError):
    """The service cannot answer yet."""


class BrokerAwayError(Exception):
    """Redis did not answer, now or a moment ago."""
