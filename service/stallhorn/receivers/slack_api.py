"""Slack's Web API, one request for each call, with its failures typed."""

import logging
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from stallhorn.receivers import network
from stallhorn.receivers.base import DeliveryError
from stallhorn.receivers.slack_errors import SlackRefusal

# At DEBUG it logs whole messages.
logging.getLogger("slack_sdk").setLevel(logging.INFO)


async def socket_url(app_token: str, base_url: str) -> str:
    """Where to open a Socket Mode connection. It works once, and is a secret."""
    api = SlackApi(app_token, base_url)
    try:
        return str((await api.write("apps.connections.open")).get("url"))
    except SlackRefusal as refusal:
        if not refusal.permanent:
            raise
        fix = "turn Socket Mode on, and make an app-level token with connections:write under Basic Information"
        raise DeliveryError(f"Slack refused app_token ({refusal.code}): {fix}", permanent=True) from None
    finally:
        await api.close()


class SlackApi:
    def __init__(self, token: str, base_url: str) -> None:
        # The session carries the timeout, and the SDK's default handler would post twice over a dropped connection.
        self._session = network.http_session(base_url)
        self._client = AsyncWebClient(token, base_url=base_url, session=self._session, retry_handlers=[])
        # The SDK reads the proxy variables but not NO_PROXY. The session has read both.
        self._client.proxy = None
        self.scopes: list[str] = []

    async def write(self, method: str, **body: Any) -> dict[str, Any]:
        return await self._call(method, json=body)

    async def read(self, method: str, **query: Any) -> dict[str, Any]:
        return await self._call(method, http_verb="GET", params=query)

    async def close(self) -> None:
        await self._session.close()

    async def _call(self, method: str, **request: Any) -> dict[str, Any]:
        try:
            reply = await self._client.api_call(method, **request)
        except SlackApiError as error:
            # On broken JSON this is aiohttp's response, not the SDK's.
            failed = error.response
            status = failed.status if isinstance(failed, aiohttp.ClientResponse) else failed.status_code
            data = data if isinstance(data := getattr(failed, "data", None), dict) else {}
            raise SlackRefusal(status, failed.headers, data.get("error"), data.get("needed")) from None
        except (aiohttp.ClientError, OSError) as error:
            raise network.network_failure("Slack", error) from None
        except (AttributeError, ValueError):
            # The SDK trips over a body that is not a JSON object.
            raise SlackRefusal(200, {}, None) from None
        if not isinstance(reply.data, dict):
            raise SlackRefusal(200, {}, None)
        if scopes := reply.headers.get("x-oauth-scopes"):
            self.scopes = [scope.strip() for scope in scopes.split(",")]
        return reply.data
