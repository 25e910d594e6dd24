"""Does a kubelet's part for one Pod from the API server: writes its volumes, and starts its container as specified."""

import os
import tempfile
from pathlib import Path

import httpx

from tests.deploy.image import Container


class RunnablePod(Container):
    def __init__(self, namespace, pod, image, folder):
        self._namespace, self._spec = namespace, pod["spec"]
        self._folder = folder / pod["metadata"]["name"]
        self._folder.mkdir(exist_ok=True)
        (self.container,) = self._spec["containers"]
        self.sync_volumes()
        # Every Service leads to this machine, where its Pods listen on the Service's own port.
        services = [each["metadata"]["name"] for each in namespace.get("services")["items"]]
        hosts = self._folder / "hosts"
        hosts.write_text("".join(f"127.0.0.1 {name} {name}.{namespace.name}.svc\n" for name in services))
        mounts = {
            each["mountPath"]: (self._folder / each["name"], not each.get("readOnly"))
            for each in self.container["volumeMounts"]
        }
        super().__init__(
            image,
            self._folder / "log",
            mounts=mounts | {"/etc/hosts": (hosts, False)},
            env={each["name"]: each["value"] for each in self.container.get("env", [])},
            command=self.container.get("command"),
            args=self.container.get("args"),
            user="{runAsUser}:{runAsGroup}".format(**self._spec["securityContext"]),
        )

    def sync_volumes(self):
        for volume in self._spec["volumes"]:
            folder = self._folder / volume["name"]
            folder.mkdir(exist_ok=True)
            if "persistentVolumeClaim" in volume:
                os.chown(folder, 0, self._spec["securityContext"]["fsGroup"])
                folder.chmod(0o2775)
            else:
                _swap_in(folder, self._files(volume))

    def _files(self, source):
        if "projected" in source:
            return {path: text for each in source["projected"]["sources"] for path, text in self._files(each).items()}
        if "configMap" in source:
            return self._namespace.get("configmap", source["configMap"]["name"])["data"]
        secret = source["secret"]
        data = self._namespace.secret(secret.get("secretName") or secret["name"])
        return {item["path"]: data[item["key"]] for item in secret["items"]} if "items" in secret else data

    def passes(self, name):
        self.assert_not_crashed()
        probe = self.container[name]
        if "exec" in probe:
            return self.run(*probe["exec"]["command"]).returncode == 0
        ports = {each["name"]: each["containerPort"] for each in self.container["ports"]}
        url = f"http://127.0.0.1:{ports[probe['httpGet']['port']]}{probe['httpGet']['path']}"
        try:
            return httpx.get(url, trust_env=False).is_success
        except httpx.TransportError:
            return False


def _swap_in(folder, files):
    """Each file is a symlink through `..data`, which is replaced in one step."""
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    version.chmod(0o755)
    for name, text in files.items():
        (version / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")
