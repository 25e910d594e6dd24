"""Reads one error message: which parts name its cause, and which only vary.

What a digit means is decided by the text around it, never by its value. So the slow work is done once for each shape
of message, and for the next message of that shape it comes down to a few slices.
"""

import re
from functools import cache, lru_cache

from msgspec import Struct

from stallhorn.events import error_patterns as patterns

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_REST_OF_URL = re.compile(r"[/?][^\s'\"]*")
_QUOTED_NAME = re.compile(r"(?<!\w)['\"`][a-zA-Z_/]")
_WORD = re.compile(r"[^\W\d_]+")


class Reading(Struct, frozen=True, gc=False):
    text: str
    # The hosts and ports in the text.
    hosts: str = ""
    is_vague: bool = False
    is_about_whole_host: bool = False
    # A host, or a name in quotes.
    names_something: bool = False


class _Plan(Struct, frozen=True):
    kept: list[slice]
    hosts: list[slice]
    is_vague: bool
    is_about_whole_host: bool
    names_something: bool


WORKER_LOST = Reading("worker lost")

# Compiled on first use: most commands read no error.
_compiled = cache(re.compile)


def read(text: str) -> Reading:
    plan = _plan(text.encode(errors="replace").translate(_DIGITS_TO_ZERO))
    if plan is None:
        return WORKER_LOST
    return Reading(
        "#".join([text[span] for span in plan.kept]).strip("# \n"),
        " ".join(dict.fromkeys([text[span] for span in plan.hosts])) if plan.hosts else "",
        plan.is_vague,
        plan.is_about_whole_host,
        plan.names_something,
    )


@lru_cache(maxsize=1024)
def _plan(encoded_shape: bytes) -> _Plan | None:
    """None for a lost worker."""
    shape = encoded_shape.decode()
    if _compiled(patterns.WORKER_LOST).search(shape):
        return None
    whole_host = bool(_compiled(patterns.WHOLE_HOST).search(shape.lower()))
    kept, hosts = _split(shape, drop_paths=whole_host)
    said = _compiled(patterns.SAYS_NOTHING, re.DOTALL).sub("", shape)
    if said != shape:
        # A host in a command line is not known to be what failed.
        rest, rest_hosts = _split(said, drop_paths=whole_host)
    else:
        rest, rest_hosts = kept, hosts
    words = _WORD.findall(" ".join(said[span] for span in rest).lower())
    is_vague = not rest_hosts and patterns.EMPTY_WORDS.issuperset(words) and not _has_code(said)
    return _Plan(kept, hosts if rest_hosts else [], is_vague, whole_host, bool(hosts or _QUOTED_NAME.search(shape)))


def _has_code(shape: str) -> bool:
    """A vendor's own error number names a cause. An exit code or a bare HTTP status does not say whose it is."""
    return bool(re.search(r"(?i)(?:error|code)[ :=]{1,3}0{4}", shape))


def _split(shape: str, *, drop_paths: bool) -> tuple[list[slice], list[slice]]:
    """The spans that stay, and the spans that are hosts."""
    kept: list[slice] = []
    hosts: list[slice] = []
    done = position = 0
    while part := _compiled(patterns.PARTS).search(shape, position):
        start, position = part.span()
        if part["url"]:
            hosts.append(slice(*part.span("authority")))
            path = _REST_OF_URL.match(shape, position)
            if not (drop_paths and part["scheme"].startswith("http")):
                continue
            start, position = position, path.end() if path else position
        elif part["host"]:
            hosts.append(slice(start, position))
            continue
        elif part["name"]:
            continue
        # A list of ids counts as one, however long.
        if not kept or shape[done:start].strip(" \n\t,:'\"/-"):
            kept.append(slice(done, start))
        done = position
    return [*kept, slice(done, None)], hosts
