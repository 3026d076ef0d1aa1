"""Runs a kubeconfig's `exec` credential plugin. The library's runner has no timeout, and only logs a failure."""

import json
import os
import subprocess
import sys
from datetime import datetime
from typing import Any

import msgspec

from descheduler.errors import ClusterError

TIMEOUT = 30
INTERACTIVE_TIMEOUT = 300  # someone may have to log in
_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")


class Issued(msgspec.Struct, rename="camel"):
    """The `status` of an ExecCredential."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: Issued


def cluster_info(cluster: dict[str, Any], authority: str | None) -> dict[str, Any]:
    """What `provideClusterInfo` asks for. `authority` is the CA in base64, also where the kubeconfig names a file."""
    info = {key: cluster[key] for key in _CLUSTER_KEYS if cluster.get(key)}
    if authority:
        info["certificate-authority-data"] = authority
    for extension in cluster.get("extensions") or ():
        if extension["name"] == _EXTENSION:
            info["config"] = extension["extension"]
    return info


def run_plugin(plugin: dict[str, Any], folder: str, cluster: dict[str, Any] | None) -> Issued:
    """`folder` is the kubeconfig's. As in kubectl, a command with a slash in it is relative to that."""
    command = plugin["command"]
    has_terminal = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
    interactive = has_terminal and plugin.get("interactiveMode") != "Never"
    spec: dict[str, Any] = {"interactive": interactive}
    if cluster:
        spec["cluster"] = cluster
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {each["name"]: each["value"] for each in plugin.get("env") or ()}
    try:
        done = subprocess.run(
            [os.path.join(folder, command) if os.path.dirname(command) else command, *(plugin.get("args") or ())],
            env=environment | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if has_terminal else subprocess.DEVNULL,  # it may hold secrets, so it stays out of logs
            timeout=INTERACTIVE_TIMEOUT if has_terminal else TIMEOUT,
            check=True,
        )
        issued = msgspec.json.decode(done.stdout, type=_ExecCredential).status
    except subprocess.CalledProcessError as error:
        raise _failure(command, f"exited with {error.returncode}; run it by hand to see why") from None
    except subprocess.TimeoutExpired as error:
        raise _failure(command, f"did not answer in {error.timeout:.0f}s") from None
    except OSError as error:
        hint = " ".join(str(plugin.get("installHint") or "").split())
        raise _failure(command, f"cannot be run: {error.strerror}. {hint}".strip()) from None
    except (msgspec.MsgspecError, UnicodeError):
        raise _failure(command, "printed no valid ExecCredential") from None
    if not (issued.token or (issued.client_certificate_data and issued.client_key_data)):
        raise _failure(command, "printed neither a token nor a certificate with its key")
    return issued


def _failure(command: str, what: str) -> ClusterError:
    return ClusterError(f"the credential plugin {command} {what}", 401)
