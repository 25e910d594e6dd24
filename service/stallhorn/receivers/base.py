"""What every receiver is to the delivery loop."""

from abc import ABC, abstractmethod

from stallhorn.messages.model import Delivery


class DeliveryError(Exception):
    """A send that did not succeed. The text names the cause, and never a secret."""

    def __init__(
        self, cause: str, *, permanent: bool = False, retry_after_s: float | None = None, may_have_landed: bool = False
    ) -> None:
        super().__init__(cause)
        self.permanent = permanent
        self.retry_after_s = retry_after_s
        self.may_have_landed = may_have_landed


class Receiver(ABC):
    """Never retries or sleeps: backoff and pacing are the delivery loop's."""

    # The vendor's pace: this many sends at once, then one each `interval_s`.
    burst: int = 100
    interval_s: float = 0.0

    @abstractmethod
    async def send(self, delivery: Delivery) -> str:
        """Return the receipt that the next delivery under this key will carry, or raise `DeliveryError`."""

    @abstractmethod
    async def diagnose(self) -> str:
        """Check what can be checked without notifying anyone, and say what that was, or raise `DeliveryError`."""

    async def close(self) -> None:  # noqa: B027
        """Release connections."""
