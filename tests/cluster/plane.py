"""A real etcd, kube-apiserver, kube-controller-manager and kube-scheduler, all on loopback."""

import base64
import http.client
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress

INSTALL_HINT = (
    "run `make test` with micromamba installed (see mamba.readthedocs.io), or set KUBEBUILDER_ASSETS to a folder "
    "with etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubectl, helm and prometheus"
)
PORTS = range(11000, 16000)  # below the ephemeral ports, which the kernel may give to any socket at any time


def find_tool(name):
    """A variable such as KUBE_SCHEDULER names one program, ahead of the folder KUBEBUILDER_ASSETS and the PATH."""
    if name.startswith("kube-") and (path := os.environ.get(name.upper().replace("-", "_"))):
        assert shutil.which(path), f"{path} is not a program"
        return path
    return shutil.which(name, path=os.environ.get("KUBEBUILDER_ASSETS")) or shutil.which(name)


def version_of(name):
    """Such as v1.34.3."""
    return subprocess.run([find_tool(name), "--version"], capture_output=True, text=True, check=True).stdout.split()[-1]


def free_port():
    """A port that stays free until its server has started, also when tests run side by side.

    The UDP port of the same number reserves it against other workers, until this process ends.
    """
    for port in PORTS:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as reservation, socket.socket() as probe:
            reservation.bind(("127.0.0.1", port))
            probe.bind(("127.0.0.1", port))
            reservation.detach()
            return port
    raise OSError(f"no port in {PORTS} is free")


def wait_for(what, done, seconds=40):
    deadline = time.monotonic() + seconds
    while not (result := done()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return result


def make_certificate(folder, names="IP:127.0.0.1"):
    """Writes key.pem and ca.crt, and returns the latter."""
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=test",
         "-addext", f"subjectAltName={names}", "-keyout", folder / "key.pem", "-out", folder / "ca.crt"],
        check=True, capture_output=True,
    )  # fmt: skip
    return folder / "ca.crt"


class Plane:
    """Two users exist: `admin` for the tests, and `descheduler`, whose writes the audit log records."""

    certificate_names = "IP:127.0.0.1"
    # No pod runs, so none has to reach the API server, and nothing would lift a new node's taint.
    flags_for_nodes = (
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
    )

    def __init__(self, folder, *api_server_flags):
        self.api_server_flags = api_server_flags
        self.folder, self.port, self.etcd_port = folder, free_port(), free_port()
        self.tokens = {user: secrets.token_hex(16) for user in ("admin", "descheduler")}
        self.processes = {}
        self._local = threading.local()
        self.ca = make_certificate(folder, self.certificate_names)
        self.admin_config = self.kubeconfig("admin", {"token": self.tokens["admin"]})

    def __enter__(self):
        client, peer = f"http://127.0.0.1:{self.etcd_port}", f"http://127.0.0.1:{free_port()}"
        try:
            self.spawn(
                "etcd", f"--data-dir={self.folder}/etcd", "--unsafe-no-fsync", f"--quota-backend-bytes={8 << 30}",
                f"--listen-client-urls={client}", f"--advertise-client-urls={client}", f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}",
            )  # fmt: skip
            self.start_api_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self.processes)):
            self.stop(name)

    def spawn(self, program, *arguments, name=None):
        name = name or program
        with open(self.folder / f"{name}.log", "ab") as log:
            self.processes[name] = subprocess.Popen([find_tool(program), *arguments], stdout=log, stderr=log)

    def stop(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def kubeconfig(self, name, user, **cluster):
        authority = base64.b64encode(self.ca.read_bytes()).decode()
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority-data": authority} | cluster
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test-cluster",
            "clusters": [{"name": "test", "cluster": {key: value for key, value in cluster.items() if value}}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test-cluster", "context": {"cluster": "test", "user": "test"}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def start_api_server(self):
        folder, key = self.folder, self.folder / "key.pem"
        (folder / "tokens").write_text(
            "".join(f"{t},{user},{user},system:masters\n" for user, t in self.tokens.items())
        )
        rules = [{"level": "Request", "users": ["descheduler"], "verbs": ["create", "update", "patch", "delete"]}]
        audit = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules}
        (folder / "audit.json").write_text(json.dumps(audit))
        self.spawn(
            "kube-apiserver", f"--etcd-servers=http://127.0.0.1:{self.etcd_port}", f"--secure-port={self.port}",
            f"--tls-cert-file={self.ca}", f"--tls-private-key-file={key}", f"--token-auth-file={folder}/tokens",
            f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://127.0.0.1", "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC", "--request-timeout=10m",
            f"--audit-policy-file={folder}/audit.json", f"--audit-log-path={folder}/audit.log",
            *self.flags_for_nodes, *self.api_server_flags,
        )  # fmt: skip
        wait_for("kube-apiserver", self._ready, 120)

    def restart_api_server(self):
        """Its clients start afresh too, or they would work from stale caches well into the next test.

        client-go doubles each watch's back-off up to a minute, and waits once more when the server is back and calls
        the watch too old. Until then the scheduler binds no pod, and a new Service gets no endpoint.
        """
        clients = {name: each.args for name, each in self.processes.items() if name not in ("etcd", "kube-apiserver")}
        for name in (*clients, "kube-apiserver"):
            self.stop(name)
        self.start_api_server()
        for name, command in clients.items():
            self.spawn(*command, name=name)

    def start_controllers(self, controllers="deployment,replicaset,statefulset,disruption", *, name=None):
        self.spawn(
            "kube-controller-manager", f"--kubeconfig={self.admin_config}", "--secure-port=0", "--leader-elect=false",
            f"--controllers={controllers}", "--kube-api-qps=500", "--kube-api-burst=500", name=name,
        )  # fmt: skip

    def start_scheduler(self, profiles, *flags):
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,
            "clientConnection": {"kubeconfig": str(self.admin_config), "qps": 500, "burst": 500},
            "profiles": profiles,
        }
        self.scheduler_config = self.folder / "scheduler.json"
        self.scheduler_config.write_text(json.dumps(config))
        self.spawn("kube-scheduler", f"--config={self.scheduler_config}", "--secure-port=0", *flags)

    def connect(self):
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=ssl.create_default_context(cafile=self.ca))

    def headers(self, method="GET"):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return {"Authorization": f"Bearer {self.tokens['admin']}", "Content-Type": kind}

    def call(self, method, path, body=None, *, may_fail=False, strategic=False):
        headers = self.headers(method) | (
            {"Content-Type": "application/strategic-merge-patch+json"} if strategic else {}
        )
        for fresh in (not hasattr(self._local, "connection"), True):
            try:
                if fresh:
                    self._local.connection = self.connect()
                self._local.connection.request(method, path, body and json.dumps(body), headers)
                reply = self._local.connection.getresponse()
                break
            except (OSError, http.client.HTTPException):
                if fresh:
                    raise
        data = json.load(reply)
        assert may_fail or reply.status < 300, f"{method} {path}: {reply.status} {data.get('message')}"
        return data

    def items(self, path):
        return self.call("GET", path)["items"]

    def create(self, item, *, with_status=False):
        meta, version, kind = item["metadata"], item["apiVersion"], item["kind"].lower()
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        scope = f"/namespaces/{meta['namespace']}" if "namespace" in meta else ""
        plural = f"{kind}es" if kind.endswith("s") else f"{kind}s"
        path = f"{root}{scope}/{plural.replace('policys', 'policies')}"
        made = self.call("POST", path, item)
        return self.call("PATCH", f"{path}/{meta['name']}/status", {"status": item["status"]}) if with_status else made

    def audit(self):
        return [
            json.loads(line) for line in (self.folder / "audit.log").read_text().splitlines(True) if line[-1] == "\n"
        ]

    def _ready(self):
        try:
            connection = self.connect()
            connection.request("GET", "/readyz", headers=self.headers())
            return connection.getresponse().status == 200
        except OSError:
            return False
