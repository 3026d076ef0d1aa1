"""Finds the cluster and its credentials through the `kubernetes` package, and mends what that gets wrong."""

import base64
import json
import os
import subprocess
import sys
from typing import Any, NamedTuple

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, incluster_config, kube_config
from kubernetes.config.dateutil import parse_rfc3339
from kubernetes.config.exec_provider import ExecProvider

from descheduler.errors import ClusterError, InputError
from descheduler.memfile import memory_file

EXEC_TIMEOUT = 30
INTERACTIVE_EXEC_TIMEOUT = 300  # someone may have to log in


class Credentials(NamedTuple):
    configuration: Configuration
    name: str
    impersonation: list[tuple[str, str]]
    namespace: str


def load_credentials(kubeconfig: str | None, context: str | None = None) -> Credentials:
    """The flag, else the pod's service account, else KUBECONFIG or the default file."""
    configuration = Configuration()
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and os.path.exists(incluster_config.SERVICE_TOKEN_FILENAME)
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    source = "the pod's service account" if in_pod and not kubeconfig else f"the kubeconfig {paths}"
    try:
        if in_pod and not kubeconfig:
            incluster_config.load_incluster_config(configuration)
            return Credentials(configuration, "in-cluster", [], "default")
        merger = kube_config.KubeConfigMerger(paths)
        if merger.config is None:
            raise InputError(f"{source} does not exist; name a cluster with --kubeconfig, or a file with --snapshot")
        # Of several files the first to name a context wins, as in kubectl. The library would take the last.
        current = (file.get("current-context") for file in merger.config_files.values())
        context = context or next(filter(None, current), None)
        loader = _Loader(merger.config, context, config_base_path=None)
        loader.load_and_set(configuration)
        if not configuration.host.startswith(("https://", "http://")):
            raise InputError(f"{source} has no server address that starts with https://")
        namespace = loader.current_context["context"].get("namespace") or "default"
        return Credentials(configuration, str(context), loader.impersonation(), namespace)
    except yaml.MarkedYAMLError as error:  # its text quotes the file, which holds secrets
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source} is not valid YAML{line}") from None
    except ConfigException as error:
        raise InputError(f"{source} cannot be used: {error}") from None
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror} ({error.filename})") from None
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        raise InputError(f"{source} is malformed ({type(error).__name__})") from None


class _Loader(kube_config.KubeConfigLoader):
    _user: Any
    _cluster: Any

    def impersonation(self) -> list[tuple[str, str]]:
        """The library ignores `as`, and would act with the wider rights of the user behind it."""
        user = self._user.value if self._user else {}
        headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
        headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
        return [(name, str(value)) for name, value in headers if value]

    def _load_cluster_info(self) -> None:
        # The library would write inline certificates to a temporary folder, and there may be none.
        for node, key in (
            (self._cluster, "certificate-authority"),
            (self._user, "client-certificate"),
            (self._user, "client-key"),
        ):
            if node and (data := node.value.pop(f"{key}-data", None)):
                node.value[key] = memory_file(base64.b64decode(data))
        super()._load_cluster_info()

    def _load_from_exec_plugin(self) -> bool:
        """The library's version has no timeout, and after a failure sends requests without credentials."""
        if "exec" not in self._user:
            return False
        plugin = ExecProvider(self._user["exec"], self._get_base_path(self._cluster.path), self._cluster)
        interactive = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        spec = {"interactive": interactive} | ({"cluster": plugin.cluster.value} if plugin.cluster else {})
        request = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
        failed = f"the credential plugin {plugin.args[0]}"
        try:
            done = subprocess.run(
                plugin.args,
                cwd=plugin.cwd,
                env=plugin.env | {"KUBERNETES_EXEC_INFO": request},
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if interactive else subprocess.DEVNULL,  # it may hold secrets, so it stays out of logs
                timeout=INTERACTIVE_EXEC_TIMEOUT if interactive else EXEC_TIMEOUT,
                check=True,
            )
            status = json.loads(done.stdout)["status"]
            if "token" in status:
                self.token = f"Bearer {status['token']}"
            else:
                self.cert_file = memory_file(status["clientCertificateData"].encode())
                self.key_file = memory_file(status["clientKeyData"].encode())
            if status.get("expirationTimestamp"):
                self.expiry = parse_rfc3339(status["expirationTimestamp"])
        except subprocess.CalledProcessError as error:
            raise ClusterError(f"{failed} exited with {error.returncode}; run it by hand to see why", 401) from None
        except subprocess.TimeoutExpired as error:
            raise ClusterError(f"{failed} did not answer in {error.timeout:.0f}s", 401) from None
        except OSError as error:
            raise ClusterError(f"{failed} cannot be run: {error.strerror}", 401) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ClusterError(f"{failed} printed no valid ExecCredential", 401) from None
        return True
