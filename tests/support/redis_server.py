"""Real Redis on free loopback ports: alone, under Sentinel, or as a cluster."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import redis

from tests.support.stand_in import free_port
from tests.support.waiting import wait_until


class RedisServer:
    """`settings` are redis.conf directives, with underscores for dashes. A restart keeps its port and data."""

    def __init__(self, folder, *, program="redis-server", **settings):
        self.folder, self.port = Path(folder), free_port()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.program = shutil.which(program) or str(program)
        self.settings = {"port": self.port, "bind": "127.0.0.1", "appendonly": "yes", "save": "", **settings}
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, password=settings.get("requirepass"), protocol=2, retry=None)
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def arguments(self):
        for name, value in self.settings.items():
            yield from [f"--{name.replace('_', '-')}", *(value if isinstance(value, list) else [value])]

    def start(self):
        with (self.folder / "redis.log").open("ab") as output:
            self.process = subprocess.Popen([self.program, *map(str, self.arguments())], cwd=self.folder, stdout=output)
        try:
            wait_until(self.client.ping, "Redis to answer", ignoring=redis.ConnectionError)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.client.close()

    def replicas_online(self):
        listed = self.client.info("replication").values()
        return sum(isinstance(each, dict) and each["state"] == "online" for each in listed)


class Sentinel(RedisServer):
    def __init__(self, folder, primary, quorum, password):
        super().__init__(folder, requirepass=password)
        lines = [
            f"port {self.port}",
            "bind 127.0.0.1",
            f"sentinel monitor main 127.0.0.1 {primary.port} {quorum}",
            "sentinel down-after-milliseconds main 1500",
            "sentinel failover-timeout main 3000",
            f"requirepass {password}" if password else "",
        ]
        (self.folder / "sentinel.conf").write_text("\n".join(lines))

    def arguments(self):
        return [self.folder / "sentinel.conf", "--sentinel"]

    @property
    def view(self):
        return self.client.sentinel_master("main")


class SentinelGroup(ExitStack):
    """A primary named `main`, its replicas and their sentinels."""

    def __init__(self, folder, *, replicas=1, sentinels=1, sentinel_password=None):
        super().__init__()
        self.nodes = [RedisServer(folder / f"node-{n}", repl_diskless_sync_delay=0) for n in range(replicas + 1)]
        self.sentinels = [
            Sentinel(folder / f"sentinel-{n}", self.nodes[0], sentinels // 2 + 1, sentinel_password)
            for n in range(sentinels)
        ]
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in self.sentinels)
        query = f"?sentinel_password={sentinel_password}" if sentinel_password else ""
        self.url = f"redis+sentinel://{hosts}/main{query}"

    def __enter__(self):
        first = self.nodes[0]
        with ExitStack() as starting:
            for node in self.nodes:
                if node is not first:
                    node.settings["replicaof"] = ["127.0.0.1", first.port]
                starting.enter_context(node)
            wait_until(lambda: first.replicas_online() == len(self.nodes) - 1, "the replicas to be in step")
            for sentinel in self.sentinels:
                starting.enter_context(sentinel)
            wait_until(self.is_whole, "the sentinels to know everyone")
            self.push(starting.pop_all())
        return self

    @property
    def primary(self):
        port = self.sentinels[0].view["port"]
        return next(node for node in self.nodes if node.port == port)

    def is_whole(self):
        primary, replicas = self.primary, len(self.nodes) - 1
        expected = (primary.port, replicas, len(self.sentinels) - 1, "master")
        views = [each.view for each in self.sentinels]
        return primary.replicas_online() == replicas and all(
            (view["port"], view["num-slaves"], view["num-other-sentinels"], view["flags"]) == expected for view in views
        )

    def kill_primary(self):
        """Returns it once another has taken its place."""
        old = self.primary
        old.kill()
        wait_until(lambda: self.primary is not old, "a failover", timeout=60)
        return old

    def bring_back(self, node):
        node.settings["replicaof"] = ["127.0.0.1", self.primary.port]
        node.start()
        wait_until(self.is_whole, "the old primary to follow the new one", timeout=60)


class Cluster(ExitStack):
    """Two primaries with half of the slots each."""

    def __init__(self, folder):
        super().__init__()
        self.nodes = [
            RedisServer(folder / f"node-{n}", cluster_enabled="yes", cluster_port=free_port()) for n in (0, 1)
        ]

    def __enter__(self):
        with ExitStack() as starting:
            for number, node in enumerate(self.nodes):
                starting.enter_context(node)
                node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", number * 8192, number * 8192 + 8191)
            first, second = self.nodes
            first.client.execute_command("CLUSTER", "MEET", "127.0.0.1", second.port, second.settings["cluster_port"])
            wait_until(
                lambda: all(
                    b"cluster_state:ok" in each.client.execute_command("CLUSTER", "INFO") for each in self.nodes
                ),
                "the cluster to form",
            )
            self.push(starting.pop_all())
        return self

    def move(self, slot, source, target):
        source_id, target_id = (each.client.execute_command("CLUSTER", "MYID") for each in (source, target))
        target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        while keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source.client.migrate("127.0.0.1", target.port, keys, 0, 5000, replace=True)
        for node in (target, source):
            node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
