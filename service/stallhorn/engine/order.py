"""Which of two things about one subject came later, whatever order they arrived in."""

from stallhorn.events.identity import DUPLICATE_WINDOW_S
from stallhorn.events.model import Event


def attempt(event: Event) -> int | None:
    """A task's events go by try, and a run's by clear number."""
    return event.try_number if event.task_id else event.clear_number


def compare(number: int | None, at: float, known_number: int | None, known_at: float) -> int:
    """Negative if it is older than what is known, zero for the same attempt, positive for a further one."""
    # A run that was deleted and triggered again counts its tries anew.
    if at > known_at + DUPLICATE_WINDOW_S:
        return 1
    if number is not None and known_number is not None and number != known_number:
        return number - known_number
    return -1 if at < known_at - DUPLICATE_WINDOW_S else 0


def follows(number: int | None, at: float, earlier_number: int | None, earlier_at: float) -> bool:
    """Whether good news comes after something. Time breaks ties."""
    if number is None or earlier_number is None or number == earlier_number:
        return at >= earlier_at
    return number > earlier_number and at >= earlier_at - DUPLICATE_WINDOW_S
