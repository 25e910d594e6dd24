"""An error's signature: what is left of it once everything that varies between its victims is gone."""

import re

from stallhorn.events.model import Event


def signature(event: Event) -> str:
    error = event.error and (event.error.cause or event.error)
    if not error or not error.message or re.search("exit code|timeout|timed out", error.message):
        return ""
    return f"{error.type}: " + re.sub(r"(?<![\w])(?<!port )(?<!^)\d+", "#", error.message)[:200]
