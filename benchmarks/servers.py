"""Node.js in the pods, since busybox's httpd keeps no connection alive, and Traefik in front of them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.cluster.plane import free_port, wait_for
from tests.e2e import apps, busybox
from tests.e2e.cluster import Cluster
from tests.e2e.stage import RealStage
from tests.e2e.traffic import Client

_IMAGE = "example.test/node:1"
_PREFIX = Path(__file__).parents[1] / ".tools/servers"
_NODE, _TRAEFIK = _PREFIX / "bin/node", _PREFIX / "bin/traefik"
# A request takes 100 ms. The tidy way to stop is that of docs/traffic.md.
_SERVER = """
let stopping = false;
const server = require("http").createServer({keepAliveTimeout: 0}, (request, response) => setTimeout(() => {
  if (stopping) response.setHeader("Connection", "close");
  response.end("ok");
}, 100));
setTimeout(() => server.listen(process.argv[2]), 1000);
process.on("SIGTERM", {
  abrupt: () => process.exit(),
  tidy: () => { stopping = true; setTimeout(() => server.close(() => process.exit()), 5000); },
}[process.argv[1]]);
"""


def install() -> None:
    """Outside the sandbox, which has no network."""
    if _NODE.exists() and _TRAEFIK.exists():
        return
    if not shutil.which("micromamba"):
        sys.exit("This benchmark needs micromamba, to install Node.js and Traefik.")
    subprocess.run(["micromamba", "create", "-qy", "-p", _PREFIX, "-c", "conda-forge", "nodejs", "traefik"], check=True)


def container(kind: str) -> dict[str, object]:
    """`kind` is how it stops: abrupt or tidy."""
    frugal = ("--jitless", "--single-threaded")  # forty of them start at once, on the cores that the cluster needs
    return apps.server(image=_IMAGE, command=["/bin/node", *frugal, "-e", _SERVER, kind, str(apps.PORT)])


def load(cluster: Cluster) -> None:
    linked = subprocess.run(["ldd", _NODE], capture_output=True, text=True, check=True).stdout
    files = {"bin/node": _NODE.read_bytes()}
    for name, path in re.findall(r"(\S+) => (/\S+)", linked):
        files[f"lib/{Path(name).name}"] = Path(path).read_bytes()
    for loader in re.findall(r"^\s*/(\S+)", linked, re.M):
        files[loader] = Path("/", loader).read_bytes()
    archive = cluster.folder / "node.tar"
    archive.write_bytes(busybox.image_with(_IMAGE, files))
    for name in cluster.workers:
        cluster.hosts[name].load(archive)


def host_of(app: str) -> str:
    return f"{app}.test"


def start_ingress(stage: RealStage) -> str:
    """Returns its address. It sends straight to the pods that the EndpointSlices name, and is never moved."""
    cluster, address = stage.plane, f"127.0.0.1:{free_port()}"
    flags = (f"--entrypoints.web.address={address}", "--providers.kubernetesingress", "--global.checknewversion=false")
    cluster.spawn("env", "-i", f"KUBECONFIG={cluster.admin_config}", _TRAEFIK, *flags, name="traefik")
    for app in stage.addresses:
        path = {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": app, "port": {"number": 80}}}}
        spec = {"rules": [{"host": host_of(app), "http": {"paths": [path]}}]}
        metadata = {"name": app, "namespace": stage.namespace}
        cluster.create({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata, "spec": spec})
    wait_for("the ingress", lambda: not any(Client(address, host=host_of(app)).failure() for app in stage.addresses))
    return address
