"""Certificates, and small servers on loopback that stand in for an API server, an identity provider and proxies."""

import json
import select
import socket
import socketserver
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
PRIVATE_NAME = "api.cluster.invalid"  # only the proxies here know it


class Authority:
    """A CA as old clusters have it: neither it nor what it signs carries key identifiers."""

    def __init__(self, name):
        self._name, self._key = name, ec.generate_private_key(ec.SECP256R1())
        self.certificate = self._sign(name, self._key, x509.BasicConstraints(ca=True, path_length=None))

    def issue(self, name, days=(-1, 1)):
        """A certificate and its key, as text. It is valid between those days from now."""
        key = ec.generate_private_key(ec.SECP256R1())
        hosts = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName(PRIVATE_NAME)])
        secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return self._sign(name, key, hosts, days), secret.decode()

    def _sign(self, name, key, extension, days=(-1, 1)):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (self._name, name))
        start, end = (datetime.now(UTC) + timedelta(days=each) for each in days)
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(start).not_valid_after(end).add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM).decode()


class Request(NamedTuple):
    path: str
    authorization: str | None
    body: str
    client: str | None  # the common name of its certificate


class _Running:
    daemon_threads = True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        self.port = self.server_address[1]
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Answering(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        peer = self.connection.getpeercert()
        request = Request(self.path, self.headers["Authorization"], body, peer["subject"][0][0][1] if peer else None)
        self.server.requests.append(request)
        status, answer = self.server.answer(request)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Server(_Running, ThreadingHTTPServer):
    """HTTPS. It records each request, and `answer` gives the status and the JSON."""

    request_queue_size = 32

    def __init__(self, authority, folder):
        super().__init__(("127.0.0.1", 0), _Answering)
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self.requests, self.answer = [], lambda request: (200, {"ok": True})
        (folder / "server.pem").write_text("".join(authority.issue("server")))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "server.pem")
        context.load_verify_locations(cadata=authority.certificate)
        context.verify_mode = ssl.CERT_OPTIONAL
        self.socket = context.wrap_socket(self.socket, server_side=True)


class _Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        is_socks = self.rfile.peek(1).startswith(b"\x05")
        self.server.asked.append(self._socks5() if is_socks else self._connect())
        with socket.create_connection(("127.0.0.1", self.server.target.port)) as upstream:
            other = {self.connection: upstream, upstream: self.connection}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)

    def _socks5(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\x05\x00")
        assert self.rfile.read(4) == b"\x05\x01\x00\x03", "expected a host name"
        name = self.rfile.read(self.rfile.read(1)[0]).decode()
        self.rfile.read(2)
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        return name

    def _connect(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return head


class Proxy(_Running, socketserver.ThreadingTCPServer):
    """Speaks SOCKS5 and HTTP CONNECT. It records what is asked for, and always connects to `target`."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.target, self.asked = target, []
