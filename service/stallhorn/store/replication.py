"""How many of Redis's replicas must confirm a write for it to survive a failover."""

from typing import Any

# A replica that has just gone may have been promoted, while the others still follow the old primary.
PROMOTION_GRACE_S = 5.0
# A primary that has lost them all may be the one that is cut off, and about to be replaced.
LAST_REPLICA_GRACE_S = 20.0
# Replicas report once a second. One that is further behind has stalled.
MAX_LAG_S = 2


class ReplicaCount:
    def __init__(self) -> None:
        self._needed_until: dict[int, float] = {}

    def see(self, info: dict[str, Any], now: float) -> None:
        """Takes the primary's `INFO replication`."""
        replicas = [each for name, each in info.items() if name.startswith("slave") and isinstance(each, dict)]
        if in_step := sum(each["state"] == "online" and each.get("lag", 0) <= MAX_LAG_S for each in replicas):
            self._needed_until[in_step] = now + PROMOTION_GRACE_S
            self._needed_until[1] = now + LAST_REPLICA_GRACE_S

    def needed(self, now: float) -> int:
        return max((count for count, until in self._needed_until.items() if now <= until), default=0)
