"""Acknowledging and resolving. Doing either twice changes nothing."""

from typing import Literal

from stallhorn.actions.authors import author_name
from stallhorn.actions.errors import NotFoundError
from stallhorn.actions.incidents import find_incident
from stallhorn.actions.service import Service
from stallhorn.engine.inputs import Acted


async def acknowledge(service: Service, incident_id: str, author: str, through: str, notification: str = "") -> None:
    """With a `notification`, only its problems. `through` is "api", "web", "slack" or "pagerduty"."""
    await _act(service, "ack", incident_id, author, through, notification)


async def resolve(service: Service, incident_id: str, author: str, through: str, notification: str = "") -> None:
    """As `acknowledge`. Failed runs move to the unrepaired list."""
    await _act(service, "resolve", incident_id, author, through, notification)


async def _act(
    service: Service, action: Literal["ack", "resolve"], incident_id: str, author: str, through: str, notification: str
) -> None:
    incident = find_incident(service.state, incident_id)
    if notification and notification not in incident.notifications:
        known = ", ".join(incident.notifications[:20]) or "none"
        raise NotFoundError(f"incident {incident_id} has no notification {notification[:100]!r}. It has: {known}")
    await service.submit(Acted(action, incident_id, author_name(author), through, notification))
