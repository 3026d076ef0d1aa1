"""The processes of one world: kubectl, the guard and `descheduler drain`."""

import base64
import http.client
import json
import ssl
import subprocess
import sys
import time

from tests.cluster.drains import scenario as s
from tests.cluster.plane import find_tool, free_port, wait_for
from tests.cluster.proxy import Proxy

HOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
LIKE_KUBECTL = ("--allow-downtime", "--allow-pending")
RBAC = "/apis/rbac.authorization.k8s.io/v1"


class Drainers:
    """Each process writes its output to a file in `folder`."""

    def __init__(self, world, chart, folder):
        self._world, self._plane, self._chart, self._folder = world, world.plane, chart, folder
        self._timeout = [f"--timeout={s.GIVE_UP}s"] if world.scenario.has(s.TIMEOUT) else []
        self._grace, self._min_ready = world.scenario.pacing
        self._processes, self._proxies, self._port = [], [], None
        self._proxy_of = {}  # by `drain`

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
        for proxy in self._proxies:
            proxy.__exit__()
        self._plane.call("DELETE", f"{HOOKS}/{self._world.name}", may_fail=True)

    def _new_proxy(self):
        self._proxies.append(proxy := Proxy(self._plane))
        proxy.inject("", self._forward)
        return proxy

    def _forward(self, exchange):
        if "Authorization" not in exchange.headers:  # kubectl sends no token over plain HTTP
            exchange.headers["Authorization"] = self._plane.headers()["Authorization"]
        is_review = "accessreviews" in exchange.path  # it stores nothing
        if exchange.command != "GET" and not is_review and self._world.scenario.has(s.SLOW_API):
            time.sleep(s.WRITE_DELAY)
        exchange.forward(self._world.confine(exchange.path))

    def _spawn(self, name, *command):
        with open(self._folder / f"{len(self._processes)}-{name}.log", "w") as log:
            self._processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log))
        return self._processes[-1]

    def tracebacks(self):
        return [log.name for log in sorted(self._folder.glob("*.log")) if "Traceback" in log.read_text()]

    def kubectl(self, node):
        config = self._new_proxy().kubeconfig if self._world.scenario.has(s.SLOW_API) else self._plane.admin_config
        flags = (f"--kubeconfig={config}", f"--cache-dir={self._plane.folder}/kubectl", *self._timeout)
        return self._spawn("kubectl", find_tool("kubectl"), "drain", self._world.node_name(node), *flags)

    def drain(self, node, allowances=LIKE_KUBECTL):
        pacing = (f"--traffic-grace={self._grace}s", f"--min-ready-seconds={self._min_ready}")
        proxy = self._new_proxy()
        flags = (f"--kubeconfig={proxy.kubeconfig}", "-v=3", "--yes", *pacing, *allowances, *self._timeout)
        process = self._spawn(
            "drain", sys.executable, "-m", "descheduler", "drain", self._world.node_name(node), *flags
        )
        self._proxy_of[process] = proxy
        return process

    def has_started(self, drain):
        return drain.poll() is not None or self._proxy_of[drain].times_of(r"^GET /api/v1/pods\b")

    def install_guard(self):
        """The chart's webhook and state, for this world's namespace alone."""
        plane, space, objects = self._plane, self._world.name, self._chart.objects
        self._port = free_port()
        (hook,) = objects["ValidatingWebhookConfiguration"][0]["webhooks"]
        url = f"https://127.0.0.1:{self._port}{hook['clientConfig']['service']['path']}"
        hook = hook | {
            "clientConfig": {"url": url, "caBundle": base64.b64encode(plane.ca.read_bytes()).decode()},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space}},
        }
        plane.call("POST", HOOKS, {"metadata": {"name": space}, "webhooks": [hook]})
        plane.call("POST", f"{self._world.core}/configmaps", {"metadata": {"name": "descheduler-state"}})
        for item in objects["Role"] + objects["RoleBinding"]:
            plane.create(item | {"metadata": {"name": item["metadata"]["name"], "namespace": space}})

    def guard(self):
        """Returns its process once it is Ready."""
        plane, space, policy = self._plane, self._world.name, self._folder / "policy.json"
        settings = {
            "pacing": {"trafficGrace": f"{self._grace}s", "minReadySeconds": self._min_ready},
            "drains": {"guard": True} | ({"holdFor": f"{s.SHORT_HOLD}s"} if self._timeout else {}),
        }
        policy.write_text(json.dumps({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", **settings}))
        account = plane.kubeconfig(f"guard-{space}", {"token": self._chart.token}, server=self._new_proxy().url)
        process = self._spawn(
            "guard", sys.executable, "-m", "descheduler", f"--policy-config-file={policy}", f"--kubeconfig={account}",
            f"--state-configmap={space}/descheduler-state", "--descheduling-interval=5m", "-v=3",
            "--bind-address=127.0.0.1", f"--secure-port={self._port}",
            f"--tls-cert-file={plane.ca}", f"--tls-private-key-file={plane.folder}/key.pem",
        )  # fmt: skip
        wait_for("the guard", lambda: time.sleep(0.2) or self._guard_is_ready(), 90)
        return process

    def _guard_is_ready(self):
        context = ssl.create_default_context(cafile=self._plane.ca)
        connection = http.client.HTTPSConnection("127.0.0.1", self._port, context=context, timeout=5)
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()
