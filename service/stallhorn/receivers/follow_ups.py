"""For media that cannot edit: which changes are worth another message."""

from abc import abstractmethod

import msgspec
from msgspec.structs import replace

from stallhorn.messages.model import Delivery
from stallhorn.receivers.base import Receiver
from stallhorn.receivers.text import cut, printable_line, tidy

# An incident is told again each time it has grown this many times over.
GROWTH = 5


class Told(msgspec.Struct, array_like=True, frozen=True):
    """What has been sent under one key. It travels in the receipt."""

    messages: int = 0
    state: str = ""
    problem_count: int = 0
    first_title: str = ""


class FollowUpReceiver(Receiver):
    def __init__(self, follow_ups: int) -> None:
        self._follow_ups = follow_ups

    @abstractmethod
    async def post(self, delivery: Delivery, told: Told) -> None:
        """Send one new message, which is tidy already. `told` counts the ones before it."""

    async def send(self, delivery: Delivery) -> str:
        told = _read(delivery.receipt if delivery.action != "open" else "")
        if told.messages and not self._is_news(delivery, told):
            return delivery.receipt
        message = tidy(delivery.message)
        nudge = printable_line(delivery.nudge, 500)
        if nudge and nudge not in message.status:
            message = replace(message, status=f"{nudge} · {message.status}" if message.status else nudge)
        if not told.messages:
            told = Told(first_title=cut(message.title, 120))
        await self.post(replace(delivery, message=message, nudge=nudge), told)
        sent = Told(told.messages + 1, message.state, message.problem_count, told.first_title)
        return msgspec.json.encode(sent).decode()

    def _is_news(self, delivery: Delivery, told: Told) -> bool:
        message = delivery.message
        if delivery.action == "resolve":
            return told.state != "resolved"
        if message.state == "resolved" or told.messages > self._follow_ups:
            return False
        grown = message.problem_count >= GROWTH * max(told.problem_count, 1)
        return bool(delivery.nudge) or message.state != told.state or grown


def _read(receipt: str) -> Told:
    try:
        return msgspec.json.decode(receipt, type=Told)
    except msgspec.DecodeError:
        # None yet, or one from when the receiver of this name had another type.
        return Told()
