"""Finds the cluster and its credentials through the `kubernetes` package, and mends what that gets wrong."""

import base64
import copy
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from descheduler.errors import InputError
from descheduler.kube import oidc
from descheduler.kube.exec_plugin import cluster_info, run_plugin
from descheduler.kube.library import ConfigException, Configuration, incluster_config, kube_config
from descheduler.memfile import memory_file
from descheduler.spelling import suggestion


class Credentials(NamedTuple):
    """Where the cluster is, and who we are there until `renew_at`."""

    configuration: Configuration
    name: str  # of the context
    namespace: str
    impersonation: list[tuple[str, str]]
    renew_at: float = math.inf
    certificate: bytes | None = None  # with its key, from an exec plugin


class Login:
    """Gives fresh credentials on each `load`: of the flag, else the pod's service account, else KUBECONFIG or the
    default file. It stays with its first context, whatever `kubectl config use-context` does meanwhile."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and os.path.exists(incluster_config.SERVICE_TOKEN_FILENAME)
        self._as_pod = in_pod and not kubeconfig and not context
        self._paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        self._source = "the pod's service account" if self._as_pod else f"the kubeconfig {self._paths}"
        self._context = context
        self._files: Any = None

    def load(self) -> Credentials:
        try:
            return _of_service_account() if self._as_pod else self._of_kubeconfig()
        except yaml.MarkedYAMLError as error:  # its text quotes the file, which holds secrets
            line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise InputError(f"{self._source} is not valid YAML{line}") from None
        except ConfigException as error:
            raise InputError(f"{self._source} cannot be used: {_without_entries(str(error))}") from None
        except OSError as error:
            raise InputError(f"{self._source} cannot be read: {error.strerror} ({error.filename})") from None
        except (yaml.YAMLError, ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
            raise InputError(f"{self._source} is malformed ({type(error).__name__})") from None

    def _of_kubeconfig(self) -> Credentials:
        can_be_read_again = self._files and all(map(os.path.isfile, self._files.paths))  # a pipe cannot
        if self._files is None or can_be_read_again:
            self._files = kube_config.KubeConfigMerger(self._paths)
        if self._files.config is None:
            raise InputError(
                f"{self._source} does not exist; name a cluster with --kubeconfig, or a file with --snapshot"
            )
        self._context = self._chosen_context()
        loader = _Loader(copy.deepcopy(self._files.config), self._context, config_base_path=None)
        configuration = Configuration()
        loader.load_and_set(configuration)
        configuration.refresh_api_key_hook = None  # it would renew on every request of a token's last five minutes
        if not configuration.host.startswith(("https://", "http://")):
            raise InputError(f"{self._source} has no server address that starts with https://")
        if loader.names_proxy:
            configuration.no_proxy = ""  # as in kubectl, NO_PROXY concerns only a proxy from the environment
        return Credentials(
            configuration,
            name=self._context,
            namespace=loader.current_context["context"].get("namespace") or "default",
            impersonation=loader.impersonation(),
            renew_at=loader.renew_at,
            certificate=loader.certificate,
        )

    def _chosen_context(self) -> str:
        # Of several files the first to name a context wins, as in kubectl. The library would take the last.
        current = (file.get("current-context") for file in self._files.config_files.values())
        context = self._context or next(filter(None, current), None)
        if not context:
            raise InputError(f"{self._source} has no current-context; name one with --context")
        names = [str(entry["name"]) for entry in self._files.config.value["contexts"]]
        if context not in names:
            raise InputError(f"{self._source} has no context {context}; {suggestion(context, names)}")
        return str(context)


def _of_service_account() -> Credentials:
    configuration = Configuration()
    incluster_config.load_incluster_config(configuration)  # which reads the token again each minute
    namespace = "default"
    with suppress(OSError):
        namespace = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
    return Credentials(configuration, name="in-cluster", namespace=namespace, impersonation=[])


def _without_entries(message: str) -> str:
    """The library names a faulty entry by printing all of it, secrets included."""
    return message.partition("/{")[0]


class _Loader(kube_config.KubeConfigLoader):
    """The library's loader, with our own exec plugins and oidc, and with inline certificates kept off the disk."""

    _user: Any
    _cluster: Any
    renew_at = math.inf
    certificate: bytes | None = None

    @property
    def names_proxy(self) -> bool:
        return bool(self._cluster.safe_get("proxy-url"))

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

    def _load_oid_token(self, provider: Any) -> bool:
        user = self.current_context["context"]["user"]
        token = oidc.id_token(provider["config"].value, user=user, kubeconfig=Path(self._user.path))
        self.token, self.renew_at = f"Bearer {token.value}", token.renew_at
        return True

    def _load_from_exec_plugin(self) -> bool:
        if not self._user.safe_get("exec"):
            return False
        plugin, cluster = self._user["exec"].value, None
        if missing := {"command", "apiVersion"} - plugin.keys():
            raise ConfigException(f"its exec entry lacks {' and '.join(sorted(missing))}")
        if plugin.get("provideClusterInfo"):
            folder = self._get_base_path(self._cluster.path)
            authority = kube_config.FileOrData(self._cluster, "certificate-authority", file_base_path=folder)
            cluster = cluster_info(self._cluster.value, authority.as_data())
        issued = run_plugin(plugin, self._get_base_path(self._user.path), cluster)
        if issued.token:
            self.token = f"Bearer {issued.token}"
        if issued.client_certificate_data and issued.client_key_data:
            self.certificate = f"{issued.client_certificate_data}\n{issued.client_key_data}".encode()
        if issued.expiration_timestamp:
            self.renew_at = issued.expiration_timestamp.timestamp()
        return True
