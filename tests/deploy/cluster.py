"""A real Kubernetes control plane on loopback. It has no kubelet, so Pods are admitted and scheduled but never run."""

import base64
import json
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trustme
import yaml

from tests.deploy.tools import CHART, command, run, with_image
from tests.support.stand_in import free_port
from tests.support.waiting import wait_until


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.kubeconfig = self.folder / "kubeconfig"
        # Nothing may fall back on the cluster, or the Helm settings, of whoever runs the tests.
        self.env = {"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.folder)}

    def kubectl(self, *arguments, **options):
        return run("kubectl", *arguments, env=self.env, **options)

    def create(self, *objects, namespace="default", check=True):
        return self.kubectl("create", "-n", namespace, "-f", "-", input=yaml.safe_dump_all(objects), check=check)

    def namespace(self):
        name = f"test-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        return Namespace(self, name)


class Namespace:
    """It enforces the restricted profile, and holds one release named stallhorn."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", self.name, *arguments, **options)

    def create(self, *objects, check=True):
        return self.cluster.create(*objects, namespace=self.name, check=check)

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "-o", "json").stdout)

    def helm(self, *arguments, **options):
        return run("helm", "-n", self.name, *arguments, env=self.cluster.env, **options)

    def install(self, values, verb="install"):
        """Returns what Helm printed. Any warning from the API server is a failure."""
        done = self.helm(verb, "stallhorn", CHART, "--values", "-", input=with_image(values))
        assert not done.stderr
        return done.stdout

    def upgrade(self, values):
        return self.install(values, "upgrade")

    def pods(self, component, count):
        """Waits for the controllers to make them."""

        def made():
            pods = self.get("pods", "-l", f"app.kubernetes.io/component={component}")["items"]
            return len(pods) == count and pods

        return wait_until(made, f"{count} {component} Pods")

    def create_test_pod(self):
        self.create(yaml.safe_load(self.helm("get", "hooks", "stallhorn").stdout))
        return self.get("pod", "stallhorn-test")

    def create_secret(self, name, data):
        self.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})

    def secret(self, name):
        return {key: base64.b64decode(value).decode() for key, value in self.get("secret", name)["data"].items()}


@contextmanager
def running_cluster(folder):
    cluster, token, port = Cluster(folder), secrets.token_hex(16), free_port()
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    trustme.CA().private_key_pem.write_to_path(folder / "accounts.key")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "certificates/apiserver.crt"}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    cluster.kubeconfig.touch(mode=0o600)
    cluster.kubeconfig.write_text(yaml.safe_dump(kubeconfig))

    with ExitStack() as stack:

        def start(program, *arguments):
            with (folder / f"{program}.log").open("wb") as log:
                process = subprocess.Popen(command(program, *arguments), cwd=folder, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)

        start(
            "etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--secure-port={port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certificates",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://cluster.example.com",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            # No kubelet will ever report a Node ready.
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        wait_until(lambda: cluster.kubectl("get", "--raw=/readyz"), "the API server", 120, ignoring=AssertionError)
        shared = (f"--kubeconfig={cluster.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        start("kube-controller-manager", *shared, "--controllers=deployment,replicaset,statefulset,serviceaccount")
        start("kube-scheduler", *shared)
        yield cluster
