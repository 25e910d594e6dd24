"""Who did something, as it is stored and shown."""

from stallhorn.actions.errors import InvalidRequestError
from stallhorn.events.intake import masked
from stallhorn.messages.wording import one_line

MAX_AUTHOR = 100


def author_name(written: str) -> str:
    # The engine reads an empty author as "not acknowledged".
    if not (name := one_line(masked(written), MAX_AUTHOR)):
        raise InvalidRequestError("author is empty: say who is doing this")
    return name
