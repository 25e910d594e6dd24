"""What can go wrong in talking to Airflow."""

from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


class AirflowError(Exception):
    """Its text names the cause and holds no secret. `status` is Airflow's answer, if there was one."""

    def __init__(self, text: str, status: int | None = None) -> None:
        super().__init__(text)
        self.status = status

    @property
    def is_outage(self) -> bool:
        """Whether any other request would fare the same just now."""
        return self.status is None or self.status in (401, 408, 429, 502, 503, 504) or self.status < 400


async def unless_refused(call: Awaitable[T]) -> T | None:
    """For a call about one DAG or run, which may be gone or forbidden and must not hold up the rest."""
    try:
        return await call
    except AirflowError as error:
        if error.is_outage:
            raise
        return None
