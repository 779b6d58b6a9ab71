"""How a measure says that it has no value."""


class UndefinedError(Exception):
    """The measure has no value on this data. The message is the reason shown beside its null."""


NEEDS_CLASSES = "It compares classes, and the target is a number."


def ratio(numerator: float, denominator: float, reason: str) -> float:
    if not denominator > 0:
        raise UndefinedError(reason)
    return float(numerator) / float(denominator)
