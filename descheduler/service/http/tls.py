"""The serving certificate and the --tls-* flags. Nothing is written to disk."""

import os
import re
import ssl
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatch
from ipaddress import ip_address
from pathlib import Path

import structlog
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from descheduler.errors import InputError
from descheduler.memfile import memory_file
from descheduler.options import Serving
from descheduler.service.http.validity import validities_in

log = structlog.get_logger()
_CURVES = {"23": "prime256v1", "24": "secp384r1", "25": "secp521r1", "29": "X25519"}
_CURVES |= {"CurveP256": _CURVES["23"], "CurveP384": _CURVES["24"], "CurveP521": _CURVES["25"], "X25519": "X25519"}


class Certificates:
    """Gives each new connection what the files hold by then, so that a renewal needs no restart."""

    def __init__(self, serving: Serving) -> None:
        if len(serving.curves) > 1:
            log.warning("Only one curve can be set here, so the first of --tls-curve-preferences that is known counts")
        self._serving = serving
        self._default = serving.cert_file or memory_file(_self_signed())
        self._files = [path for path in (serving.cert_file, serving.key_file) if path]
        self._files += [path for option in serving.sni for path in option.partition(":")[0].split(",")]
        self._lock = threading.Lock()
        self._versions = self._file_versions()
        try:
            self._context = self._load()
        except (OSError, ValueError) as error:
            raise InputError(f"the --tls-* settings cannot be used: {error}") from None

    def context(self) -> ssl.SSLContext:
        with self._lock:
            if (versions := self._file_versions()) != self._versions:
                self._versions = versions
                try:
                    self._context = self._load()
                    log.info("Certificate reloaded")
                except (OSError, ValueError) as error:  # as when the certificate is written, and its key not yet
                    log.warning("The changed certificate is not used; the last good one stays", err=str(error))
            return self._context

    def _load(self) -> ssl.SSLContext:
        default = _context(self._serving, self._default, self._serving.key_file)
        if named := [entry for option in self._serving.sni for entry in _sni(self._serving, option)]:
            default.sni_callback = _chooser(named)
        supplied = (self._serving.cert_file, *(option.partition(",")[0] for option in self._serving.sni))
        self.validities = list(validities_in(filter(None, supplied)))
        return default

    def _file_versions(self) -> list[tuple[int, int, int]]:
        """The kubelet renews a mounted Secret by turning a link, which stat follows."""
        try:
            return [(found.st_ino, found.st_ctime_ns, found.st_size) for found in map(os.stat, self._files)]
        except OSError:
            return []


def dns_names(certificate: x509.Certificate) -> set[str]:
    alternatives = (e.value for e in certificate.extensions if isinstance(e.value, x509.SubjectAlternativeName))
    return {name for each in alternatives for name in each.get_values_for_type(x509.DNSName)}


def _context(serving: Serving, cert: str, key: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = (
        ssl.TLSVersion.TLSv1_3 if serving.min_version == "VersionTLS13" else ssl.TLSVersion.TLSv1_2
    )
    context.load_cert_chain(cert, key, password="")
    suites = [_openssl_name(name) for name in serving.ciphers if "_WITH_" in name or not name.startswith("TLS_")]
    for suite in suites:
        try:
            context.set_ciphers(suite)
        except ssl.SSLError:
            raise ValueError(f"the cipher suite {suite} is not known") from None
    if suites:  # as in Go, the TLS 1.3 suites are not a choice
        context.set_ciphers(":".join(suites))
    if serving.curves:
        context.set_ecdh_curve(next((_CURVES[name] for name in serving.curves if name in _CURVES), serving.curves[0]))
    return context


def _openssl_name(suite: str) -> str:
    name = suite.removeprefix("TLS_").removeprefix("RSA_WITH_").replace("WITH_", "").replace("_CBC", "")
    return re.sub("AES_", "AES", name).replace("POLY1305_SHA256", "POLY1305").replace("_", "-")


def _sni(serving: Serving, option: str) -> list[tuple[str, ssl.SSLContext]]:
    """`cert,key`, or `cert,key:name,name`. Without names, those in the certificate count."""
    files, _, written = option.partition(":")
    cert, _, key = files.partition(",")
    context, names = _context(serving, cert, key), list(filter(None, written.split(",")))
    if not names:
        names = sorted(dns_names(x509.load_pem_x509_certificate(Path(cert).read_bytes())))
    return [(name, context) for name in names]


def _chooser(named: list[tuple[str, ssl.SSLContext]]) -> Callable[..., None]:
    def choose(connection: ssl.SSLSocket, asked: str | None, default: ssl.SSLContext) -> None:
        connection.context = next((context for name, context in named if asked and fnmatch(asked, name)), default)

    return choose


def _self_signed() -> bytes:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "descheduler")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(now - timedelta(hours=1)).not_valid_after(now + timedelta(days=365))
    hosts = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem) + key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
