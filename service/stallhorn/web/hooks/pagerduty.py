"""PagerDuty's v3 webhooks: what people acknowledge and resolve there."""

import asyncio
import hmac
from typing import Any

import msgspec
import structlog
from aiohttp import web
from msgspec import Struct

from stallhorn.actions import responding
from stallhorn.actions.errors import RefusedError
from stallhorn.actions.service import Service
from stallhorn.receivers.pagerduty_keys import key_in_title
from stallhorn.rules.receivers import PagerDutySection
from stallhorn.rules.routing import Rules
from stallhorn.store.errors import StoreUnavailableError
from stallhorn.web.body import read_body
from stallhorn.web.context import SERVICE, json_response, refusal

log = structlog.get_logger()

# PagerDuty waits five seconds.
ANSWER_WITHIN_S = 4.0
_ACTIONS = {"incident.acknowledged": responding.acknowledge, "incident.resolved": responding.resolve}


class _Agent(Struct):
    type: str = ""
    id: str = ""
    summary: str | None = None


class _Incident(Struct):
    incident_key: str | None = None
    title: str | None = None
    resolve_reason: Any = None


class _Event(Struct):
    event_type: str
    data: _Incident
    agent: _Agent | None = None


class _Webhook(Struct):
    event: _Event


async def post(request: web.Request) -> web.Response:
    """Whatever is signed gets 2xx or 503, since a few 4xx in a row switch the subscription off."""
    service, body = request.app[SERVICE], await read_body(request)
    signers = _signers(service.rules, body, request.headers.get("X-PagerDuty-Signature", ""))
    if not signers:
        return json_response({"error": "the signature matches no receiver's webhook_secret"}, 401)
    try:
        async with asyncio.timeout(ANSWER_WITHIN_S):
            outcome = await _take(service, msgspec.json.decode(body, type=_Webhook).event, signers)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        outcome = "ignored: not a v3 event about an incident"
    except RefusedError as error:
        outcome = f"ignored: {error}"
    except (StoreUnavailableError, TimeoutError) as error:
        return refusal(503, str(error) or "the store is slow")
    return json_response({"outcome": outcome})


def _signers(rules: Rules, body: bytes, header: str) -> set[str]:
    offered = [each.strip().encode(errors="replace") for each in header.split(",")]
    secrets = {
        name: section.webhook_secret.get_secret_value()
        for name, section in rules.file.receivers.items()
        if isinstance(section, PagerDutySection) and section.webhook_secret
    }

    def has_signed(secret: str) -> bool:
        expected = f"v1={hmac.digest(secret.encode(), body, 'sha256').hex()}".encode()
        return any(hmac.compare_digest(expected, each) for each in offered)

    proven = set(filter(has_signed, set(secrets.values())))
    return {name for name, secret in secrets.items() if secret in proven}


async def _take(service: Service, event: _Event, signers: set[str]) -> str:
    act, agent, incident = _ACTIONS.get(event.event_type), event.agent, event.data
    if act is None:
        return "ignored: only acknowledgements and resolves count"
    # Our own events come back with an integration as their agent, and a timeout says nothing of the task.
    if agent is None or agent.type not in ("user_reference", "user"):
        return "ignored: no person did this"
    if "merge" in str(incident.resolve_reason):
        return "ignored: it was merged into another incident"
    service.require_state()
    known = service.state.notifications
    notification = known.get(incident.incident_key or "") or known.get(key_in_title(incident.title or ""))
    if notification is None or notification.receiver not in signers:
        return "ignored: not a page of a receiver with this secret"
    # A page's state never goes back, so this is all that it takes to know a repeat.
    if notification.state in ("resolved", event.event_type.removeprefix("incident.")):
        return f"ignored: it is {notification.state} already"
    await act(service, notification.incident, agent.summary or agent.id, "pagerduty", notification.id)
    log.info("done in PagerDuty", action=act.__name__, notification=notification.id, user=agent.id)
    return "done"
