"""The kubeconfig's `oidc` auth-provider.

A refresh token is often good for one use. If its successor were lost, kubectl would be logged out too. So a refresh
starts only once the kubeconfig has proved writable. The library's own refresh stores nothing, and skips verification.
"""

import base64
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode

import msgspec
import urllib3

from descheduler.errors import ClusterError
from descheduler.kube.kubeconfig_text import with_tokens
from descheduler.kube.library import Configuration
from descheduler.kube.transport import pool_for
from descheduler.memfile import memory_file

_EARLY_SECONDS = 10  # as in kubectl
_TIMEOUT = urllib3.Timeout(connect=5, read=15)
_LARGEST_ANSWER = 1 << 20
_ROOM = b"\n" * (32 << 10)  # for tokens that are longer than the last


class IdToken(NamedTuple):
    value: str
    renew_at: float


class _Claims(msgspec.Struct):
    exp: float = math.inf


class _Answer(msgspec.Struct):
    """The fields of both the discovery document and the token endpoint's answer."""

    token_endpoint: str = ""
    id_token: str | None = None
    refresh_token: str | None = None
    error: str = ""


def id_token(settings: dict[str, Any], *, user: str, kubeconfig: Path) -> IdToken:
    """`settings` is the provider's `config`, under that user in that file."""
    token = settings.get("id-token") or ""
    if time.time() >= _renew_at(token):
        token = _refreshed(settings, user, kubeconfig)
    return IdToken(token, _renew_at(token))


def _renew_at(token: str) -> float:
    with suppress(IndexError, ValueError, msgspec.MsgspecError):
        claims = base64.urlsafe_b64decode(token.split(".")[1] + "==")
        return msgspec.json.decode(claims, type=_Claims).exp - _EARLY_SECONDS
    return 0


def _refreshed(settings: dict[str, Any], user: str, kubeconfig: Path) -> str:
    for key in ("refresh-token", "idp-issuer-url", "client-id"):
        if not settings.get(key):
            raise _failure(f"the kubeconfig has no {key}; log in again")
    provider = _Provider(settings, kubeconfig.parent)
    endpoint = provider.token_endpoint()
    with _room_in(kubeconfig):
        answer = provider.refresh(endpoint)
        tokens = {"id-token": answer.id_token, "refresh-token": answer.refresh_token}
        _store(kubeconfig, user, {key: value for key, value in tokens.items() if value})
    if not answer.id_token:
        raise _failure("the identity provider's answer holds no id_token")
    return answer.id_token


class _Provider:
    """The identity provider. It is verified with the kubeconfig's CA for it, or else with the system's."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._settings, self._issuer = settings, settings["idp-issuer-url"].rstrip("/")
        configuration = Configuration(host=self._issuer)
        if data := settings.get("idp-certificate-authority-data"):
            configuration.ssl_ca_cert = memory_file(base64.b64decode(data))
        elif path := settings.get("idp-certificate-authority"):
            configuration.ssl_ca_cert = str(folder / path)
        self._pool = pool_for(configuration)

    def token_endpoint(self) -> str:
        status, answer = self._ask("GET", f"{self._issuer}/.well-known/openid-configuration")
        if status != 200 or not answer.token_endpoint:
            raise _failure(f"{self._issuer} names no token endpoint (HTTP {status})")
        if self._issuer.startswith("https:") and not answer.token_endpoint.startswith("https:"):
            raise _failure(f"{self._issuer} names a token endpoint without TLS")
        return answer.token_endpoint

    def refresh(self, endpoint: str) -> _Answer:
        """Providers take a client's secret in a header or in the form. A refused client spends no token."""
        client, secret = str(self._settings["client-id"]), str(self._settings.get("client-secret") or "")
        form = {"grant_type": "refresh_token", "refresh_token": self._settings["refresh-token"]}
        if secret:
            basic = urllib3.make_headers(basic_auth=f"{quote_plus(client)}:{quote_plus(secret)}")
            status, answer = self._post(endpoint, form, basic)
            if status in (400, 401, 403) and answer.error != "invalid_grant":
                status, answer = self._post(endpoint, form | {"client_id": client, "client_secret": secret}, {})
        else:
            status, answer = self._post(endpoint, form | {"client_id": client}, {})
        if status != 200:
            code = answer.error if answer.error.isidentifier() else f"HTTP {status}"
            raise _failure(f"the identity provider refused ({code[:40]}); log in again")
        return answer

    def _post(self, url: str, form: dict[str, str], headers: dict[str, str]) -> tuple[int, _Answer]:
        return self._ask("POST", url, urlencode(form), headers | {"Content-Type": "application/x-www-form-urlencoded"})

    def _ask(
        self, method: str, url: str, body: str | None = None, headers: dict[str, str] | None = None
    ) -> tuple[int, _Answer]:
        try:
            with self._pool.request(
                method,
                url,
                body=body,
                headers=headers,
                timeout=_TIMEOUT,
                retries=False,
                redirect=False,
                preload_content=False,
            ) as response:
                data = response.read(_LARGEST_ANSWER)
        except urllib3.exceptions.SSLError as error:
            raise _failure(f"the certificate of {self._issuer} is not trusted: {error}") from None
        except (urllib3.exceptions.HTTPError, HTTPException, OSError) as error:
            raise _failure(f"no answer from {self._issuer} ({type(error).__name__})") from None
        with suppress(msgspec.MsgspecError, ValueError, RecursionError):
            return response.status, msgspec.json.decode(data, type=_Answer)
        return response.status, _Answer()


@contextmanager
def _room_in(kubeconfig: Path) -> Iterator[None]:
    """Proves that the file takes a write, and holds the disk space, with empty lines at its end."""
    if not kubeconfig.is_file():
        raise _failure(f"the new tokens could not be stored in {kubeconfig}, which is no ordinary file")
    try:
        try:
            with kubeconfig.open("ab") as file:
                file.write(_ROOM)
        except OSError as error:
            raise _failure(f"the new tokens could not be stored in {kubeconfig}: {error.strerror}") from None
        yield
    finally:
        with suppress(OSError):
            content = kubeconfig.read_bytes()
            if content.endswith(b"\n\n"):
                os.truncate(kubeconfig, len(content.rstrip(b"\n")) + 1)


def _store(kubeconfig: Path, user: str, tokens: dict[str, str]) -> None:
    """In place, as kubectl does, which keeps the file's owner, mode, links and mount. One write covers all of it."""
    with kubeconfig.open("r+b") as file:
        old = file.read()  # afresh, since another program may have changed it meanwhile
        file.seek(0)
        file.write(with_tokens(old.decode().rstrip("\n") + "\n", user, tokens).encode().ljust(len(old), b"\n"))
        file.flush()
        os.fsync(file.fileno())


def _failure(why: str) -> ClusterError:
    return ClusterError(f"the oidc id-token has expired and cannot be refreshed: {why}", 401)
