"""Validated rules, and who they say is told of an event."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from stallhorn.events.identity import owner_names
from stallhorn.events.intake import DEFAULT_AIRFLOW
from stallhorn.events.model import Event
from stallhorn.rules.match import Match
from stallhorn.rules.matching import MatchIndex, bits
from stallhorn.rules.schema import (
    DEFAULT_CHAT,
    DEFAULT_PAGER,
    OWNER_CHAT,
    OWNER_PAGER,
    Default,
    Owner,
    Route,
    RulesFile,
)

_UNROUTED = Route(to=(DEFAULT_CHAT,))


class PlacedRoute(NamedTuple):
    route: Route
    # `file:line`
    place: str
    # The owner whose file it stands in, casefolded.
    team: str | None = None

    @property
    def label(self) -> str:
        return f"{self.route.name} ({self.place})" if self.route.name else self.place


class Target(NamedTuple):
    """A receiver to tell, and on what terms."""

    receiver: str
    route: Route
    escalates_after_s: float = 0.0


class Routing(NamedTuple):
    # The labels of the routes that took the event.
    routes: tuple[str, ...]
    targets: tuple[Target, ...]


def split_receiver(name: str) -> tuple[str, str]:
    """A direct message's receiver is `NAME/address`. Returns the name in the rules, and the address if any."""
    section, _, person = name.partition("/")
    return section, person


class Rules:
    def __init__(
        self,
        file: RulesFile,
        routes: Sequence[PlacedRoute],
        sources: Mapping[Path, bytes],
        storable_receivers: Mapping[str, Any],
    ) -> None:
        self.file = file
        self.routes = routes
        # The content of every file that was read, secret files included: never show or store these.
        self.sources = sources
        # Receivers as they were written, for those whose every secret is a `${VARIABLE}`.
        self.storable_receivers = storable_receivers
        self.grouping = file.grouping
        self.sole_airflow = next(iter(file.airflows)) if len(file.airflows) == 1 else DEFAULT_AIRFLOW
        self._index = self.index([placed.route.match for placed in routes])
        self._owners = {name.casefold(): owner for name, owner in file.owners.items()}
        claims = [(name, match) for name, owner in self._owners.items() for match in owner.match]
        self._claimants = [name for name, _ in claims]
        self._claims = self.index([match for _, match in claims])
        self._runbooks = self.index([runbook.match for runbook in file.runbooks])
        self._routes_of_team: dict[str | None, int] = {None: 0}
        self._final = self.success_routes = 0
        for number, placed in enumerate(routes):
            self._routes_of_team[placed.team] = self._routes_of_team.get(placed.team, 0) | 1 << number
            self._final |= (not placed.route.proceed) << number
            self.success_routes |= ("success" in placed.route.match.kind) << number
        self.longest_streak = max((placed.route.after_failures for placed in routes), default=1)
        roles: list[Default | Owner] = [file.default, *file.owners.values()]
        self.pagers = frozenset(name for name, section in file.receivers.items() if section.type == "pagerduty") | (
            {role.pager for role in roles if role.pager} - {role.chat for role in roles}
        )
        self._named_owners = lru_cache(maxsize=4096)(self._find_named_owners)
        self._routing = lru_cache(maxsize=4096)(self._build_routing)

    def index(self, matches: Sequence[Match]) -> MatchIndex:
        return MatchIndex(matches, self.file.windows)

    def owners_of(self, event: Event) -> tuple[str, ...]:
        """The entries under `owners` that the event belongs to, and addresses that a direct message can reach."""
        named = self._named_owners(event.owners)
        if self._claimants and (claims := self._claims.matching(event)):
            return tuple(dict.fromkeys((*named, *(self._claimants[number] for number in bits(claims)))))
        return named

    def _find_named_owners(self, owners: tuple[str, ...] | None) -> tuple[str, ...]:
        names = (name.casefold() for name in owner_names(owners))
        return tuple(name for name in names if name in self._owners or (self.file.default.dm and "@" in name))

    def route(self, event: Event) -> Routing:
        owners = self.owners_of(event)
        return self._routing(self._taking(event, owners), owners, event.kind == "success")

    def _visible(self, owners: Sequence[str | None]) -> int:
        visible = self._routes_of_team[None]
        for owner in owners:
            visible |= self._routes_of_team.get(owner, 0)
        return visible

    def _taking(self, event: Event, owners: tuple[str, ...]) -> int:
        among = self._visible(owners) & (self.success_routes if event.kind == "success" else -1)
        matching = self._index.matching(event, among)
        final = matching & self._final
        # Everything up to and including the first route that does not continue.
        return matching & ((final & -final) * 2 - 1)

    def _build_routing(self, taking: int, owners: tuple[str, ...], is_success: bool) -> Routing:
        placed = [self.routes[number] for number in bits(taking)]
        routes = [each.route for each in placed]
        if not is_success and all(route.shadow and route.proceed for route in routes):
            routes.append(_UNROUTED)
        targets = [
            Target(receiver, route, after_s)
            for route in routes
            for after_s, names in [(0.0, route.to or ()), *((step.after, step.to) for step in route.escalate)]
            for receiver in dict.fromkeys(found for name in names for found in self._receivers_for(name, owners))
        ]
        return Routing(tuple(each.label for each in placed), tuple(targets))

    def _receivers_for(self, name: str, owners: tuple[str, ...]) -> list[str]:
        default = self.file.default
        if name in (OWNER_CHAT, OWNER_PAGER) and owners:
            return [self._receiver_of(owner, name) for owner in owners]
        if name in (OWNER_CHAT, DEFAULT_CHAT):
            return [default.chat]
        if name in (OWNER_PAGER, DEFAULT_PAGER):
            return [default.pager or default.chat]
        return [name]

    def _receiver_of(self, owner: str, role: str) -> str:
        entry = self._owners.get(owner)
        if entry is None and role == OWNER_CHAT:
            return f"{self.file.default.dm}/{owner}"
        own = entry and (entry.chat if role == OWNER_CHAT else entry.pager)
        return own or self._receivers_for(role, ())[0]

    def fallbacks(self, receiver: str) -> Iterator[str]:
        """Who takes over from a receiver, in order."""
        name, person = split_receiver(receiver)
        seen = {receiver}
        while not person and (section := self.file.receivers.get(name)) and section.fallback not in (None, *seen):
            name = str(section.fallback)
            seen.add(name)
            yield name
        if self.file.default.chat not in seen:
            yield self.file.default.chat

    def runbook(self, event: Event) -> str | None:
        return next((self.file.runbooks[number].url for number in bits(self._runbooks.matching(event))), None)

    def verdicts(self, event: Event) -> Iterator[tuple[PlacedRoute, str]]:
        """Each route that is tried, with why it does not take the event, or nothing if it does."""
        owners = self.owners_of(event)
        taking = self._taking(event, owners)
        for number, placed in enumerate(self.routes):
            if taking >> number & 1:
                yield placed, ""
                if not placed.route.proceed:
                    return
            elif placed.team and placed.team not in owners:
                yield placed, f"it sees only the DAGs of {placed.team}"
            else:
                yield placed, self._index.why_not(number, event) or "it does not name `kind: success`"

    def unreachable(self) -> Iterator[tuple[PlacedRoute, PlacedRoute]]:
        """Each route that can never be reached, with the earlier one that takes all its events."""
        for number, placed in enumerate(self.routes):
            earlier = ((1 << number) - 1) & self._final & self._visible([placed.team])
            if self.success_routes >> number & 1:
                earlier &= self.success_routes
            for blocking in bits(self._index.covering(number, earlier)):
                yield placed, self.routes[blocking]
                break
