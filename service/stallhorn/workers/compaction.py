"""Keeps the journal within about twice the size of the state, by writing every record again and dropping the rest."""

from stallhorn.engine.records import StoredRecord
from stallhorn.store.journal import Journal

MIN_GAIN_BYTES = 1 << 20
RECORDS_A_COMMIT = 2000


class Compaction:
    """It goes a little at a time, along with the engine's own commits."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._left: list[StoredRecord] = []
        self._keep_from = ""
        self._bytes_before = 0

    @property
    def is_under_way(self) -> bool:
        return bool(self._keep_from)

    def before_commit(self) -> None:
        journal, state = self._journal, self._journal.state
        if not self.is_under_way and journal.stored_bytes > 2 * journal.rewritten_bytes + MIN_GAIN_BYTES:
            self._left, self._keep_from = list(state.records())[::-1], journal.last_entry
            self._bytes_before = journal.stored_bytes
        if self._left:
            for record in filter(state.holds, reversed(self._left[-RECORDS_A_COMMIT:])):
                state.touch(record)
            del self._left[-RECORDS_A_COMMIT:]

    async def after_commit(self) -> None:
        if self.is_under_way and not self._left:
            keep_from, self._keep_from = self._keep_from, ""
            await self._journal.trim(keep_from, self._bytes_before)
