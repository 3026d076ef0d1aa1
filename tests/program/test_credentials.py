"""The client's ways of logging in, against servers on loopback."""

import base64
import json
import os
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch
from urllib.parse import parse_qs

import pytest
import yaml

from descheduler.errors import ClusterError, InputError
from descheduler.kube.client import Client
from descheduler.kube.credentials import Login
from descheduler.kube.transport import pool_for
from tests.program.loopback import PRIVATE_NAME, Authority, Proxy, Server

CA = Authority("cluster")
# Logs what it was asked, and prints the status from its arguments with the number of this run filled in.
PLUGIN = """#!{python}
import os, sys
with open(sys.argv[1], "a+") as log:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=log)
    log.seek(0)
    run = len(log.readlines())
status = sys.argv[1 + min(run, len(sys.argv) - 2)]
print('{{"status": %s}}' % status.replace("#", str(run)))
"""


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def after(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


@pytest.fixture(autouse=True)
def no_proxy_from_the_environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def api(tmp_path):
    with Server(CA, tmp_path) as server:
        yield server


@pytest.fixture
def kubeconfig(api, tmp_path):
    def write(user, **cluster):
        cluster = {"server": api.url, "certificate-authority-data": encoded(CA.certificate)} | cluster
        document = {
            "current-context": "main",
            "clusters": [{"name": "c", "cluster": {key: value for key, value in cluster.items() if value}}],
            "users": [{"name": "u", "user": user}, {"name": "other", "user": {"token": "the-other-token"}}],
            "contexts": [
                {"name": "main", "context": {"cluster": "c", "user": "u"}},
                {"name": "staging", "context": {"cluster": "c", "user": "other", "namespace": "shop"}},
            ],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(document))
        return str(tmp_path / "config")

    return write


class Plugin:
    def __init__(self, folder):
        self._log = folder / "runs"
        (folder / "plugin").write_text(PLUGIN.format(python=sys.executable))
        (folder / "plugin").chmod(0o755)

    def user(self, *statuses, **settings):
        arguments = [str(self._log), *map(json.dumps, statuses)]
        version = "client.authentication.k8s.io/v1"
        return {"exec": {"apiVersion": version, "command": "./plugin", "args": arguments, **settings}}

    @property
    def runs(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


@contextmanager
def piped(path):
    """As in `--kubeconfig <(cat path)`."""
    reading, writing = os.pipe()
    os.write(writing, Path(path).read_bytes())
    os.close(writing)
    with open(reading):
        yield f"/dev/fd/{reading}"


def tokens(api):
    return [request.authorization.removeprefix("Bearer ") for request in api.requests]


def accepting(token):
    return lambda request: (200 if request.authorization == f"Bearer {token}" else 401, {"ok": True})


def at_once(call, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return [pool.submit(call) for _ in range(threads)]


@contextmanager
def renewing_together(client, threads):
    """No thread logs in again before all of them have found the credentials stale."""
    sessions, everyone = client._sessions, threading.Barrier(threads, timeout=30)
    lock = sessions._lock

    class Gate:
        def __enter__(self):
            everyone.wait()
            lock.acquire()

        def __exit__(self, *_):
            lock.release()

    with patch.object(sessions, "_lock", Gate()):
        yield


def test_a_ca_without_key_identifiers_is_trusted_and_another_is_not(api, kubeconfig):
    assert Client(kubeconfig({"token": "t"})).get("/version") == {"ok": True}
    impostor = {"certificate-authority-data": encoded(Authority("cluster").certificate)}
    with pytest.raises(ClusterError, match="not trusted"):
        Client(kubeconfig({"token": "t"}, **impostor)).get("/version")
    with pytest.raises(ClusterError, match="not trusted"):
        Client(kubeconfig({"token": "t"}, **{"tls-server-name": "another.invalid"})).get("/version")
    assert len(api.requests) == 1


def test_the_ca_is_loaded_before_any_thread_can_connect(kubeconfig):
    """Two threads that load it first can crash the process, though only once in thousands of tries."""
    pool = pool_for(Login(kubeconfig({"token": "t"}), None).load().configuration)
    assert len(pool.connection_pool_kw["ssl_context"].get_ca_certs()) == 1


def test_a_context_is_chosen_by_name_and_brings_its_namespace(api, kubeconfig):
    path = kubeconfig({"token": "t"})
    client = Client(path, context="staging")
    client.get("/version")
    assert (client.name, client.namespace, tokens(api)) == ("staging", "shop", ["the-other-token"])
    assert Client(path).namespace == "default"
    with pytest.raises(InputError, match="did you mean staging"):
        Client(path, context="stagin")


def test_a_renewal_does_not_follow_a_switch_of_context(api, kubeconfig):
    client = Client(kubeconfig({"token": "old"}))
    path = Path(kubeconfig({"token": "new"}))
    path.write_text(path.read_text().replace("current-context: main", "current-context: staging"))
    api.answer = accepting("new")
    client.get("/version")
    assert tokens(api) == ["old", "new"]


def test_a_faulty_user_entry_is_not_quoted(kubeconfig):
    with pytest.raises(InputError, match="Expected key config") as caught:
        Client(kubeconfig({"auth-provider": {"name": "oidc"}, "password": "very-secret"}))
    assert "very-secret" not in str(caught.value)


def test_a_plugin_runs_once_for_a_token_that_is_soon_to_expire(api, kubeconfig, plugin):
    client = Client(kubeconfig(plugin.user({"token": "t#", "expirationTimestamp": after(290)})), qps=-1)
    for _ in range(10):
        client.get("/version")
    assert tokens(api) == ["t1"] * 10
    assert [run["spec"] for run in plugin.runs] == [{"interactive": False}]


@pytest.mark.parametrize("expiry", [after(-1), None], ids=["expired", "refused"])
def test_many_threads_share_one_renewal(api, kubeconfig, plugin, expiry):
    client = Client(kubeconfig(plugin.user({"token": "t#", "expirationTimestamp": expiry}, {"token": "t#"})), qps=-1)
    api.answer = accepting("t2")
    with renewing_together(client, 8):
        assert [call.result() for call in at_once(lambda: client.get("/version"))] == [{"ok": True}] * 8
    assert len(plugin.runs) == 2
    assert ("t1" in tokens(api)) == (expiry is None)


def test_a_failed_renewal_is_shared_sends_nothing_and_is_tried_again_later(api, kubeconfig, plugin):
    user = plugin.user({"token": "t#", "expirationTimestamp": after(-1)}, {}, {"token": "t#"})
    client = Client(kubeconfig(user), qps=-1)
    with renewing_together(client, 3):
        for call in at_once(lambda: client.get("/version"), threads=3):
            assert "neither a token" in str(call.exception())
    assert api.requests == []
    client.get("/version")
    assert tokens(api) == ["t3"]


def test_a_plugins_certificate_is_renewed(api, kubeconfig, plugin):
    def issued(name, seconds):
        certificate, key = CA.issue(name)
        return {"clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": after(seconds)}

    Client(kubeconfig(plugin.user(issued("first", -1), issued("second", 100)))).get("/version")
    assert [(request.client, request.authorization) for request in api.requests] == [("second", None)]


def test_a_kubeconfig_from_a_pipe_is_renewed_too(api, kubeconfig, plugin, tmp_path):
    user = plugin.user({"token": "t#"}, command=str(tmp_path / "plugin"))
    api.answer = accepting("t2")
    with piped(kubeconfig(user)) as path:
        Client(path).get("/version")
    assert tokens(api) == ["t1", "t2"]


@pytest.mark.parametrize("authority", [{}, {"certificate-authority-data": None, "certificate-authority": "ca.pem"}])
def test_a_plugin_gets_the_cluster_information_each_time(api, kubeconfig, plugin, tmp_path, authority):
    (tmp_path / "ca.pem").write_text(CA.certificate)
    extensions = [
        {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "prod"}},
        {"name": "cluster_info", "extension": {"provider": "minikube"}},
    ]
    user = plugin.user({"token": "t#"}, provideClusterInfo=True)
    api.answer = accepting("t2")
    Client(kubeconfig(user, extensions=extensions, **authority)).get("/version")
    info = {"server": api.url, "certificate-authority-data": encoded(CA.certificate), "config": {"audience": "prod"}}
    assert [run["spec"]["cluster"] for run in plugin.runs] == [info, info]


def test_a_missing_plugin_is_named_with_its_hint(kubeconfig, plugin):
    with pytest.raises(ClusterError, match=r"plugin \./absent cannot be run.*Install it first"):
        Client(kubeconfig(plugin.user(command="./absent", installHint="Install it\nfirst")))


def jwt(seconds):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time() + seconds)}).encode()).decode()
    return f"header.{claims.rstrip('=')}.signature"


class IdentityProvider(Server):
    """Each refresh token is good for one use."""

    def __init__(self, folder):
        self.authority = Authority("provider")
        super().__init__(self.authority, folder)
        self.answer, self.spent, self.id_token = self._answer, 0, jwt(3600)
        self.endpoint, self.wants_secret_in_form = f"{self.url}/token", False

    def user(self, changes=()):
        settings = {"client-id": "kube", "client-secret": "hush", "id-token": jwt(-5), "refresh-token": "r0"}
        settings |= {"idp-issuer-url": self.url, "idp-certificate-authority-data": encoded(self.authority.certificate)}
        settings.update(changes)
        return {"auth-provider": {"name": "oidc", "config": {key: value for key, value in settings.items() if value}}}

    def _answer(self, request):
        if request.path == "/.well-known/openid-configuration":
            return 200, {"token_endpoint": self.endpoint}
        form = parse_qs(request.body)
        in_form, in_header = (
            form.get("client_secret") == ["hush"],
            request.authorization == f"Basic {encoded('kube:hush')}",
        )
        if not (in_form if self.wants_secret_in_form else in_header):
            return 401, {"error": "invalid_client"}
        if form["refresh_token"] != [f"r{self.spent}"]:
            return 400, {"error": "invalid_grant"}
        self.spent += 1
        return 200, {"id_token": self.id_token, "refresh_token": f"r{self.spent}"}


@pytest.fixture
def provider(tmp_path):
    with IdentityProvider(tmp_path) as server:
        yield server


@pytest.mark.parametrize("in_form", [False, True])
def test_an_oidc_refresh_is_stored_for_the_next_run_and_changes_nothing_else(api, kubeconfig, provider, in_form):
    provider.wants_secret_in_form = in_form
    path = Path(kubeconfig(provider.user()))
    path.chmod(0o600)
    expected = yaml.safe_load(path.read_text())
    for _ in range(2):
        Client(str(path)).get("/version")
    assert (provider.spent, tokens(api)) == (1, [provider.id_token] * 2)
    expected["users"][0]["user"]["auth-provider"]["config"] |= {"id-token": provider.id_token, "refresh-token": "r1"}
    assert yaml.safe_load(path.read_text()) == expected
    assert path.stat().st_mode & 0o777 == 0o600 and not path.read_text().endswith("\n\n")


@pytest.mark.parametrize("has_id_token", [True, False])
@pytest.mark.parametrize(("flow", "line_end"), [(False, "\n"), (False, "\r\n"), (True, "\n")])
def test_an_oidc_refresh_keeps_the_kubeconfigs_comments(kubeconfig, provider, has_id_token, flow, line_end):
    path = Path(kubeconfig(provider.user({} if has_id_token else {"id-token": None})))
    document = yaml.safe_load(path.read_text())
    text = f"# Büro\n{yaml.safe_dump(document, default_flow_style=flow)}# - name: spare\n#   token: kept\n"
    path.write_bytes(text.replace("\n", line_end).encode())
    Client(str(path))
    document["users"][0]["user"]["auth-provider"]["config"] |= {"id-token": provider.id_token, "refresh-token": "r1"}
    stored = path.read_bytes().decode()
    assert yaml.safe_load(stored) == document and stored.count("\n") == stored.count(line_end)
    assert stored.startswith(f"# Büro{line_end}") and stored.endswith(f"#   token: kept{line_end}")


def test_an_oidc_refresh_is_stored_also_where_a_merge_key_holds_the_tokens(kubeconfig, provider):
    path = Path(kubeconfig({"auth-provider": {"name": "oidc", "config": {"<<": "SHARED"}}}))
    shared = json.dumps(provider.user()["auth-provider"]["config"])
    path.write_text(path.read_text().replace("'<<': SHARED", f"<<: {shared}"))
    Client(str(path))
    assert yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]["refresh-token"] == "r1"


def test_an_oidc_token_with_minutes_left_is_used(api, kubeconfig, provider):
    token = jwt(120)
    Client(kubeconfig(provider.user({"id-token": token}))).get("/version")
    assert (provider.requests, tokens(api)) == ([], [token])


def test_no_refresh_token_is_spent_if_the_kubeconfig_is_a_pipe(kubeconfig, provider):
    with piped(kubeconfig(provider.user())) as path, pytest.raises(ClusterError, match="could not be stored"):
        Client(path)
    assert provider.spent == 0


def test_no_refresh_token_is_spent_if_the_kubeconfig_cannot_grow(kubeconfig, provider):
    """A limit on file sizes stands for a full or read-only disk. Unlike a file's mode, it also holds for root."""
    path, limits = Path(kubeconfig(provider.user())), resource.getrlimit(resource.RLIMIT_FSIZE)
    before = path.read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 10, limits[1]))
    try:
        with pytest.raises(ClusterError, match="could not be stored"):
            Client(str(path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (provider.spent, path.read_bytes()) == (0, before)


def test_a_refresh_token_is_kept_even_from_an_answer_without_an_id_token(kubeconfig, provider):
    path, provider.id_token = kubeconfig(provider.user()), None
    with pytest.raises(ClusterError, match="no id_token"):
        Client(path)
    assert 'refresh-token: "r1"' in Path(path).read_text()


def test_an_identity_provider_is_verified_also_without_a_ca_of_its_own(kubeconfig, provider):
    with pytest.raises(ClusterError, match="not trusted"):
        Client(kubeconfig(provider.user({"idp-certificate-authority-data": None})))
    assert provider.requests == []
    provider.endpoint = provider.endpoint.replace("https:", "http:")
    with pytest.raises(ClusterError, match="without TLS"):
        Client(kubeconfig(provider.user()))


def test_a_refused_refresh_leaves_the_kubeconfig_as_it_was(api, kubeconfig, provider):
    path = Path(kubeconfig(provider.user({"refresh-token": "used-up"})))
    before = path.read_bytes()
    with pytest.raises(ClusterError, match=r"invalid_grant.*log in again"):
        Client(str(path))
    assert (path.read_bytes(), api.requests) == (before, [])


def test_a_socks5_proxy_works_and_resolves_the_name(api, kubeconfig, monkeypatch):
    monkeypatch.setenv("NO_PROXY", PRIVATE_NAME)  # which does not concern the kubeconfig's proxy
    with Proxy(api) as proxy:
        cluster = {"server": f"https://{PRIVATE_NAME}", "proxy-url": f"socks5://127.0.0.1:{proxy.port}"}
        assert Client(kubeconfig({"token": "t"}, **cluster)).get("/version") == {"ok": True}
    assert proxy.asked == [PRIVATE_NAME]


def test_an_http_proxy_from_the_environment_gets_its_password_and_not_the_token(api, kubeconfig, monkeypatch):
    with Proxy(api) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@127.0.0.1:{proxy.port}")
        Client(kubeconfig({"token": "cluster-token"})).get("/version")
    (head,) = proxy.asked
    assert encoded("me:p@ss") in head and "cluster-token" not in head


def test_another_kind_of_proxy_is_refused_by_name(kubeconfig):
    with pytest.raises(InputError, match="scheme ftp is not supported"):
        Client(kubeconfig({"token": "t"}, **{"proxy-url": "ftp://127.0.0.1:1"}))
