"""Finds the one Redis server that takes our writes. Every key is in one slot, so in a cluster too there is just one."""

from typing import Any
from urllib.parse import unquote, urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError

from stallhorn.store.errors import UnusableStoreError

Address = tuple[str, int]

TIMEOUT_S = 3.0
_ASKING_TIMEOUT_S = 0.5
_SENTINEL = "+sentinel"
_FORMS = "redis://[USER:PASSWORD@]HOST:PORT/DB, rediss://… for TLS, unix:///PATH or redis+sentinel://HOST:PORT,…/NAME"


def _address(written: str, default_port: int) -> Address:
    parts = urlsplit(f"//{written}")
    return parts.hostname or "localhost", parts.port or default_port


class Locator:
    """Asks sentinels or cluster nodes, where the URL leads to any."""

    def __init__(self, url: str, key: str, password: str) -> None:
        self._slot = key_slot(key.encode())
        try:
            parts = urlsplit(url)
            credentials, at, hosts = parts.netloc.rpartition("@")
            self._service, path = "", parts.path
            if parts.scheme.endswith(_SENTINEL):
                name, _, database = parts.path.strip("/").partition("/")
                self._service, path = unquote(name), f"/{database}"
            self._seeds = [_address(each, 26379 if self._service else 6379) for each in hosts.split(",") if each]
            host = "" if parts.scheme == "unix" else "primary"
            plain = f"{parts.scheme.removesuffix(_SENTINEL)}://{credentials}{at}{host}{path}?{parts.query}"
            self._options: dict[str, Any] = ({"password": password} if password else {}) | dict(parse_url(plain))
            if not (self._seeds or parts.scheme == "unix") or (parts.scheme.endswith(_SENTINEL) and not self._service):
                raise ValueError
        except ValueError:
            # The cause could quote a password.
            raise UnusableStoreError(f"the Redis URL cannot be read. Write it as {_FORMS}") from None
        self._sentinel_options = {
            name: self._options.pop(f"sentinel_{name}", None) for name in ("username", "password")
        } | {"db": 0}
        try:
            self.client(None).connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, RedisError):
            raise UnusableStoreError(f"the Redis URL has an option that does not fit. Write it as {_FORMS}") from None
        self._is_cluster: bool | None = None if self._seeds else False
        self._askers: dict[Address, Redis] = {}

    def client(self, address: Address | None, timeout_s: float = TIMEOUT_S, **overrides: Any) -> Redis:
        where: dict[str, Any] = {"host": address[0], "port": address[1]} if address else {}
        # Every call is safe to repeat, and one retry replaces a connection that has gone stale.
        retry = Retry(NoBackoff(), 1, (RedisConnectionError,))
        defaults: dict[str, Any] = {"socket_timeout": timeout_s, "socket_connect_timeout": timeout_s, "protocol": 2}
        # Without this the client names itself to the server, which an ACL user may not be allowed to.
        defaults["driver_info"] = None
        options = defaults | self._options | overrides | where
        return Redis.from_pool(BlockingConnectionPool(64, timeout_s, retry=retry, **options))

    async def primary(self) -> Address | None:
        """No address stands for the unix socket."""
        if self._is_cluster is False:
            return self._seeds[0] if self._seeds else None
        failure: Exception = RedisConnectionError("no server to ask")
        for _ in range(len(self._seeds)):
            try:
                return await self._ask(self._seeds[0])
            except (RedisError, OSError) as error:
                failure = error
                self.ask_another()
        raise failure

    def ask_another(self) -> None:
        """One that is cut off from the rest may go on naming a primary that has been replaced."""
        self._seeds = self._seeds[1:] + self._seeds[:1]

    async def _ask(self, seed: Address) -> Address:
        if seed not in self._askers:
            self._askers[seed] = self.client(
                seed, _ASKING_TIMEOUT_S, **(self._sentinel_options if self._service else {})
            )
        server: Any = self._askers[seed]
        if self._service:
            found = await server.execute_command("SENTINEL", "get-master-addr-by-name", self._service)
            if not found:
                raise RedisConnectionError(f"the sentinel knows no primary named {self._service}")
            return found[0].decode(), int(found[1])
        if self._is_cluster is None:
            self._is_cluster = bool((await server.info("cluster")).get("cluster_enabled"))
        if not self._is_cluster:
            return seed
        for first, last, *nodes in await server.execute_command("CLUSTER", "SLOTS"):
            addresses = [((host or b"").decode() or seed[0], port) for host, port, *_ in nodes]
            self._seeds += [each for each in addresses if each not in self._seeds]
            if first <= self._slot <= last:
                return addresses[0]
        raise RedisConnectionError("no node of the cluster serves Stallhorn's slot")

    async def close(self) -> None:
        for client in self._askers.values():
            await client.aclose()
