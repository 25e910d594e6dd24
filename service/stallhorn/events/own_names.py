"""Takes an event's own DAG, task and run names out of its error."""

import re

from stallhorn.events.model import Event

_JOINED_BEFORE = re.compile(r"(?<=[\w@-])|(?<=\w\.)|(?<=//)")
_JOINED_AFTER = re.compile(r"[\w-]|\.\w|:\d")
# Both are matched on what comes before the name, reversed, which spares a search.
_INTRODUCED = re.compile(r"\W{1,4}(?:di[_ ]?)?(?:gad|ksat|nur|boj|enilepip|ecnatsniksat)\b", re.IGNORECASE)
_SOMETHING_ELSE = re.compile(
    r"""["'`]|\W{1,3}(?:%s)\b"""  # noqa: UP031
    % "|".join(
        noun[::-1]
        for noun in (
            *("table", "relation", "view", "column", "field", "key", "schema", "database", "dataset", "index"),
            *("host", "server", "bucket", "topic", "queue", "role", "user", "variable", "to", "at", "from", "on"),
        )
    ),
    re.IGNORECASE,
)


def without_own_names(text: str, event: Event) -> str:
    """A DAG is often named after its table or host. Where the text means that table or host, the name stays."""
    dag, task = event.dag_id, event.task_id
    if event.run_id in text:
        text = _without(text, event.run_id, only_introduced=event.run_id.isalnum())
    if dag in text:
        if task and (both := f"{dag}.{task}") in text:
            text = _without(text, both, only_introduced=False)
        text = _without(text, dag, only_introduced=False)
    if task and task in text:
        # A task called "load" does not own that word.
        text = _without(text, task, only_introduced=task.isalnum())
    return text


def _without(text: str, name: str, *, only_introduced: bool) -> str:
    kept, done, start = [], 0, text.find(name) if name else -1
    while start >= 0:
        end = start + len(name)
        if not _JOINED_BEFORE.match(text, start) and not _JOINED_AFTER.match(text, end):
            before = text[max(start - 20, 0) : start][::-1]
            if _INTRODUCED.match(before) or not (only_introduced or _SOMETHING_ELSE.match(before)):
                kept.append(text[done:start])
                done = end
        start = text.find(name, end)
    return "#".join([*kept, text[done:]])
