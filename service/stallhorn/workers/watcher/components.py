"""A dead scheduler, DAG processor or triggerer."""

from math import inf

from stallhorn.airflow.model import Component
from stallhorn.messages.wording import clock
from stallhorn.workers.watcher.watch import Patience, Watch

# An older heartbeat, from before the watcher began, is that of a component that was retired.
RECENT_S = 24 * 3600.0


class Components:
    def __init__(self, watch: Watch) -> None:
        self._watch, self._patience = watch, Patience()

    async def check(self) -> None:
        watch = self._watch
        health, now = await watch.client.health(), watch.client.now()
        for name, component in health.items():
            if component.is_healthy and not watch.bookmark(name):
                await watch.set_bookmark(name, now)
        down = [name for name, each in health.items() if not each.is_healthy and self._is_deployed(name, each, now)]
        watch.scheduling_since = _unbroken(watch.scheduling_since, now, "scheduler" not in down)
        watch.parsing_since = _unbroken(watch.parsing_since, now, not {"scheduler", "dag_processor"} & {*down})
        lasting = self._patience.lasting(down, watch.service.now(), watch.settings.down_after)
        kept = {each.about: each for each in watch.standing("component_down")}
        await watch.report(
            "component_down",
            (
                kept.get(name) or watch.finding("component_down", about=name, reason=_last_heard(health[name]))
                for name in down
                if name in lasting or name in kept
            ),
        )

    def _is_deployed(self, name: str, component: Component, now: float) -> bool:
        """Airflow forgets the heartbeat of one that was shut down in good order, hence the bookmark."""
        heartbeat = component.last_heartbeat
        is_recent = heartbeat is not None and heartbeat.timestamp() > now - RECENT_S
        return name == "scheduler" or is_recent or bool(self._watch.bookmark(name))


def _unbroken(since: float, now: float, is_working: bool) -> float:
    return min(since, now) if is_working else inf


def _last_heard(component: Component) -> str:
    heartbeat = component.last_heartbeat
    return f"its last heartbeat was at {clock(heartbeat.timestamp())}" if heartbeat else "none is running"
