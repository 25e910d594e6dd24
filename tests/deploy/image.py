"""Builds the Dockerfile with no Docker engine, and runs the result under bubblewrap. Both need root."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import psutil

from tests.deploy.tools import ROOT, run

SUITE = "trixie"
BASE = ROOT / f".tools/debian-{SUITE}"


def _base():
    """What the Dockerfile's default base is made of."""
    if not BASE.exists():
        partial = BASE.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        run("debootstrap", "--variant=minbase", SUITE, partial)
        shutil.rmtree(partial / "var/cache/apt/archives")
        # pip must trust whatever this machine trusts, such as a company's proxy.
        authorities = "usr/local/share/ca-certificates"
        shutil.copytree(Path("/", authorities), partial / authorities, dirs_exist_ok=True)
        partial.rename(BASE)
    return BASE


class Image:
    def __init__(self, folder):
        def buildah(*words):
            storage = ("--root", folder / "storage", "--runroot", folder / "run", "--storage-driver", "vfs")
            return run("buildah", *storage, *words).stdout.strip()

        empty = buildah("from", "scratch")
        buildah("add", empty, _base(), "/")
        buildah("commit", "--rm", empty, "localhost/base")
        # Only Docker's format keeps a health check.
        options = ("--isolation=chroot", "--pull-never", "--format=docker", "--build-arg=BASE_IMAGE=localhost/base")
        buildah("bud", *options, "--tag=localhost/stallhorn", ROOT)
        self.config = json.loads(buildah("inspect", "--type=image", "localhost/stallhorn"))["Docker"]["config"]
        self.root = Path(buildah("mount", buildah("from", "--pull-never", "localhost/stallhorn")))


class Container:
    """Has a read-only root, no capabilities and its own PID 1. It shares this machine's network.

    `mounts` maps a path inside to a path outside and whether it is writable.
    """

    def __init__(self, image, log, *, mounts, env=None, command=None, args=None, user=None):
        config, self._log = image.config, log
        self._command = [*command, *(args or [])] if command else [*config["Entrypoint"], *(args or config["Cmd"])]
        self._env = dict(each.split("=", 1) for each in config["Env"]) | (env or {})
        uid, gid = (user or config["User"]).split(":")
        words = ["bwrap", "--ro-bind", image.root, "/", "--proc", "/proc", "--dev", "/dev"]
        for inside, (outside, is_writable) in mounts.items():
            point = image.root / inside.lstrip("/")
            point.mkdir(parents=True, exist_ok=True) if outside.is_dir() else point.touch()
            words += ["--bind" if is_writable else "--ro-bind", outside, inside]
        words += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--chdir", config["WorkingDir"], "setpriv"]
        words += [f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs", "--bounding-set=-all"]
        self._prefix = [shutil.which("bwrap"), *map(str, words[1:]), "--pdeathsig=KILL"]
        self._process = None

    def __enter__(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(self._prefix + self._command, env=self._env, stdout=log, stderr=log)
        return self

    def __exit__(self, failure, *_):
        if self._process.poll() is None:
            self.stop(signal.SIGKILL)
        if failure:
            print(self.output[-3000:])

    @property
    def main_process(self):
        (child,) = psutil.Process(self._process.pid).children()
        return child

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def assert_not_crashed(self):
        assert not self._process or self._process.poll() is None, self.output[-3000:]

    def stop(self, how=signal.SIGTERM):
        """Returns the exit code."""
        self.main_process.send_signal(how)
        return self._process.wait(30)

    def run(self, *command):
        """Runs a command to its end, with this container's files, user and variables. By default, its own."""
        self.assert_not_crashed()
        words = self._prefix + list(command or self._command)
        return subprocess.run(words, env=self._env, capture_output=True, text=True, timeout=60)
