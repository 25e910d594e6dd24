"""Finds out whether a post whose reply was lost has landed, since Slack has no idempotency key."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from stallhorn.receivers.base import DeliveryError
from stallhorn.receivers.slack_api import SlackApi

CLOCK_MARGIN_S = 60
# A duplicate beats a late alert, so the search gives up soon.
PATIENCE_S = 5
MAX_PAGES = 5


def metadata(delivery_id: str) -> dict[str, Any]:
    return {"event_type": "stallhorn_alert", "event_payload": {"delivery_id": delivery_id}}


class PostFinder:
    def __init__(self, api: SlackApi) -> None:
        self._api = api
        self._bot_id: str | None = None

    async def find(self, channel: str, delivery_id: str, since: float, thread_ts: str = "") -> tuple[str, str] | None:
        """The conversation and timestamp of our post. None if it is not there, or the app may not look."""
        with suppress(DeliveryError, TimeoutError, KeyError):
            async with asyncio.timeout(PATIENCE_S):
                conversation = await self._conversation_id(channel)
                if conversation and (ts := await self._search(conversation, delivery_id, since, thread_ts)):
                    return conversation, ts
        return None

    async def _search(self, conversation: str, delivery_id: str, since: float, thread_ts: str) -> str | None:
        self._bot_id = self._bot_id or (await self._api.write("auth.test"))["bot_id"]
        method = "conversations.replies" if thread_ts else "conversations.history"
        query = {"channel": conversation, "oldest": f"{since - CLOCK_MARGIN_S:.6f}", "include_all_metadata": True}
        async for post in self._pages(method, "messages", ts=thread_ts or None, **query):
            if post.get("bot_id") == self._bot_id and post.get("metadata") == metadata(delivery_id):
                return str(post["ts"])
        return None

    async def _conversation_id(self, channel: str) -> str | None:
        if re.fullmatch(r"[CGD][A-Z0-9]+", channel):
            return channel
        if re.fullmatch(r"[UW][A-Z0-9]+", channel):
            return str((await self._api.write("conversations.open", users=channel))["channel"]["id"])
        types = "public_channel,private_channel" if "groups:read" in self._api.scopes else "public_channel"
        async for joined in self._pages("users.conversations", "channels", types=types):
            if joined["name"] == channel.removeprefix("#"):
                return str(joined["id"])
        return None

    async def _pages(self, method: str, field: str, **query: Any) -> AsyncIterator[dict[str, Any]]:
        cursor = None
        for _ in range(MAX_PAGES):
            page = await self._api.read(method, limit=200, cursor=cursor, **query)
            for item in page[field]:
                yield item
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                return
