"""How a notification is named in PagerDuty, and found again in a webhook."""

import hashlib
import re

MAX_DEDUP_KEY = 255


def dedup_key(key: str) -> str:
    return key if len(key) <= MAX_DEDUP_KEY else hashlib.sha256(key.encode()).hexdigest()


def title_suffix(key: str) -> str:
    """The dedup key belongs to the alert. A webhook is about the incident, whose own key may be null."""
    return f" [{key}]"


def key_in_title(title: str) -> str:
    found = re.search(r" \[([\w-]+)\]$", title)
    return found[1] if found else ""
