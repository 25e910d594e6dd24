"""Receivers as they were written, so that a resolve can follow its trigger after the rules have changed.

Only those whose secrets are all `${VARIABLE}` references are stored.
"""

import json
from typing import Any

from stallhorn.store.connection import Connection


async def save_destinations(connection: Connection, written: dict[str, Any], in_use: set[str]) -> dict[str, Any]:
    """Adds these, forgets those that no notification needs, and returns the ones that remain."""
    key = connection.keys.destinations
    stored = {
        name.decode(): json.loads(text) for name, text in (await connection.call(lambda r: r.hgetall(key))).items()
    }
    if needless := stored.keys() - in_use - written.keys():
        await connection.call(lambda redis: redis.hdel(key, *needless))
    if changed := {name: json.dumps(section) for name, section in written.items() if stored.get(name) != section}:
        await connection.call(lambda redis: redis.hset(key, mapping=changed))
    return {name: section for name, section in stored.items() if name not in needless} | written
