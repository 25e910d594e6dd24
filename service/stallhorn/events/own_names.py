"""Takes an event's own DAG, task and run names out of its error."""

import re

from stallhorn.events.error_patterns import FILE_TYPE
from stallhorn.events.model import Event


def _backwards(phrases: str, qualifier: str = "") -> re.Pattern[str]:
    """Matched on what comes before a name, reversed, which spares a search."""
    options = "|".join(phrase.strip()[::-1] for phrase in phrases.split(","))
    return re.compile(rf"{qualifier}\W{{1,4}}(?:di[_ ]?)?(?:{options})\b", re.IGNORECASE)


_INTRODUCED = _backwards("dag, task, run, job, pipeline, taskinstance, application_name")
_SOMETHING_ELSE = _backwards(
    """table, relation, view, column, field, key, schema, database, dataset, index, collection, model, object,
    object name, column name, named, into, join, select * from, delete from, bucket, topic, queue, role, user, variable,
    conn, connection, host, hostname, host name, server, server at, server on, service, cluster, warehouse,
    connect to, connection to, connecting to, request to, refused by, denied on, reach, resolve""",
    qualifier=r"(?::[\w-]+)?",
)
_IS_MISSING = re.compile(r"['\"`]? (?:does not exist|doesn't exist|not found|refused|is unreachable)|:\d{2,5}\b")
_REST_OF_TOKEN = re.compile(r"(?:[\w#-]|\.(?=[\w#]))*")
_FILE = re.compile(rf"\.{FILE_TYPE}$")
_CHOSEN_WORD = re.compile(r"(?<![^\W_])(?!(?:airflow|tmp|temp|dag|task|run)(?![^\W_]))[^\W\d_]+\d{0,2}(?![^\W_])")
_NEARBY = 80


def without_own_names(text: str, event: Event) -> str:
    """A DAG is often named after its table or host. Where the text means that table or host, the name stays."""
    dag, task = event.dag_id, event.task_id or ""
    if event.run_id in text:
        text = _without(text, event.run_id, only_introduced=event.run_id.isalnum())
    if dag in text:
        if task and task in text:
            for joint in "._-":
                text = _without(text, f"{dag}{joint}{task}", only_introduced=False)
        text = _without(text, dag, only_introduced=False)
    if task and task in text:
        # A task called "load" does not own that word.
        text = _without(text, task, only_introduced=task.isalnum())
    return text


def _without(text: str, name: str, *, only_introduced: bool) -> str:
    kept, done, start = [], 0, text.find(name) if name else -1
    while start >= 0:
        end = start + len(name)
        if _is_own(text[max(start - _NEARBY, 0) : start][::-1], text[end : end + _NEARBY], only_introduced):
            kept.append(text[done:start])
            done = end
        start = text.find(name, end)
    return "#".join([*kept, text[done:]])


def _is_own(before: str, after: str, only_introduced: bool) -> bool:
    """Whether a name between these two stands for the event itself. `before` is reversed."""
    if before[:1].isalnum() or after[:1].isalnum():
        return False
    # The name may be a part of a longer one: stg_NAME, NAME.example.com, NAME_17.csv.
    prefix, before = _cut_token(before)
    suffix, after = _cut_token(after)
    if _INTRODUCED.match(before):
        return not (only_introduced and (prefix or suffix))
    is_whole_text = before in ("'", '"') and before == after
    if only_introduced or is_whole_text or before.startswith(("//", "@")):
        return False
    if before.startswith("/") or _FILE.search(suffix):
        return True
    return not (
        _SOMETHING_ELSE.match(before) or _IS_MISSING.match(after) or _CHOSEN_WORD.search(f"{prefix[::-1]} {suffix}")
    )


def _cut_token(text: str) -> tuple[str, str]:
    end = token.end() if (token := _REST_OF_TOKEN.match(text)) else 0
    return text[:end], text[end:]
