"""From a file to rules, or to a list of mistakes with their lines."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stallhorn.rules import references
from stallhorn.rules.document import Document, Location, Mistake, RulesError
from stallhorn.rules.routing import PlacedRoute, Rules
from stallhorn.rules.schema import Route, RulesFile, TeamFile
from stallhorn.rules.validation import dotted, validate
from stallhorn.rules.variables import Variables, holds_no_secret


def load_rules(path: Path, *, with_secrets: bool = False) -> Rules:
    """Raises `RulesError`. Only `with_secrets` must every variable be set."""
    variables = Variables(path.parent, required=with_secrets)
    try:
        return _load(Document(path), variables)
    except RulesError as error:
        raise RulesError(each._replace(cause=variables.conceal(each.cause)) for each in error.mistakes) from None


def _load(document: Document, variables: Variables) -> Rules:
    written = _sections(document, document.data)
    filled = variables.fill(written)
    _refuse([document.mistake(location, f"{dotted(location)}: {cause}") for location, cause in variables.missing])
    file = validate(RulesFile, filled, document)
    mistakes = [document.mistake(*complaint) for complaint in references.in_sections(file)]
    sources = {document.path: document.source} | variables.files
    routes: list[PlacedRoute] = []
    positions: dict[str, tuple[Path, int]] = {}

    def place(source: Document, listed: tuple[Route, ...], team: str | None) -> None:
        for number, route in enumerate(listed):
            location = ("routes", number)
            complaints = list(references.in_route(file, route, location, in_team_file=bool(team)))
            mistakes.extend(source.mistake(*complaint) for complaint in complaints)
            if not route.include:
                line = source.line(location)
                routes.append(PlacedRoute(route, f"{source.path.name}:{line}", team))
                positions[routes[-1].place] = source.path, line
            elif not complaints:
                included = Document(document.path.parent / route.include)
                sources[included.path] = included.source
                # No variables are filled in here, so a team cannot put the service's secrets into a message.
                team_file = validate(TeamFile, _sections(included, included.data or {}), included)
                place(included, team_file.routes, str(route.owner).casefold())

    place(document, file.routes, None)
    _refuse(mistakes)
    storable = {
        name: written["receivers"][name]
        for name, section in file.receivers.items()
        if holds_no_secret(written["receivers"][name], section)
    }
    rules = Rules(file, routes, sources, storable)
    advice = "takes all its events. Move it up, or give that one `continue: true`"
    _refuse(
        [
            Mistake(*positions[route.place], f"this route is unreachable: the one at {earlier.place} {advice}")
            for route, earlier in rules.unreachable()
        ]
    )
    return rules


def _refuse(mistakes: list[Mistake]) -> None:
    if mistakes:
        raise RulesError(mistakes)


def _sections(document: Document, data: Any) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise RulesError([document.mistake((), "the file must hold sections, such as `receivers:` and `routes:`")])
    # A section whose entries are all commented out is as good as none.
    sections = {name: section for name, section in data.items() if section is not None}
    _refuse(
        [
            document.mistake(location, f"{dotted(location)} has no value{document.slip(document.line(location))}")
            for location in _empty_values(sections, ())
        ]
    )
    return sections


def _empty_values(data: Any, location: Location) -> Iterator[Location]:
    """`dag:` with nothing after it must not come to mean every DAG."""
    if data is None:
        yield location
    elif isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            if not isinstance(value, str):
                yield from _empty_values(value, (*location, key))
