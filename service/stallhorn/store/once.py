"""Tells the first copy of a request from a repeat, whichever replicas they reach."""

from hashlib import sha256

from stallhorn.store.connection import Connection
from stallhorn.store.errors import StoreFullError


async def is_first(connection: Connection, identity: bytes, keep_s: int) -> bool:
    key = f"{connection.keys.meta}:once:{sha256(identity).hexdigest()[:32]}"
    try:
        return bool(await connection.call(lambda redis: redis.set(key, 1, nx=True, ex=keep_s)))
    except StoreFullError:
        # People must still be able to acknowledge and resolve.
        return not await connection.call(lambda redis: redis.exists(key))
