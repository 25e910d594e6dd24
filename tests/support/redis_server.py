"""A real Redis on a free loopback port."""

import shutil
import subprocess
from pathlib import Path

import redis

from tests.support.stand_in import free_port
from tests.support.waiting import wait_until


class RedisServer:
    """`settings` are redis.conf directives, with underscores for dashes. It keeps its port and data across a restart."""

    def __init__(self, folder, *, program="redis-server", **settings):
        self.folder, self.port = Path(folder), free_port()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.program = shutil.which(program) or str(program)
        self.settings = {"port": self.port, "bind": "127.0.0.1", "appendonly": "yes", "save": "", **settings}
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(port=self.port, password=settings.get("requirepass"), protocol=2, retry=None)
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        words = []
        for name, value in self.settings.items():
            words += [f"--{name.replace('_', '-')}", *(value if isinstance(value, list) else [value])]
        with (self.folder / "redis.log").open("ab") as output:
            self.process = subprocess.Popen([self.program, *map(str, words)], cwd=self.folder, stdout=output)
        wait_until(self.client.ping, "Redis to answer", ignoring=redis.ConnectionError)
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.client.close()
