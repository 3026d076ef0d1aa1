"""An API server on loopback that lists and watches fixed objects, keeps a Lease, and accepts every other write."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from descheduler.kube.resources import RESOURCES
from tests.program.loopback import _Running

KINDS = {resource.path(): kind for kind, resource in reversed(RESOURCES.items())}
NOT_FOUND = 404, {"kind": "Status", "reason": "NotFound"}


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        api, line = self.server, f"{self.command} {self.path}"
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        path, _, query = self.path.partition("?")
        end_of_session = api.end_of_sessions  # before the request is counted, or a renewal just then would miss it
        api.requests.append(line)
        status, body, *headers = api.overrule(line) or api.usual_answer(self.command, path, sent)
        with suppress(OSError):
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            if status == 200 and "watch=" in query:
                end_of_session.wait(int(dict(parse_qsl(query))["timeoutSeconds"]))
            else:
                self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = do_PUT = do_PATCH = answer

    def log_message(self, *_):
        pass


class MockApi(_Running, ThreadingHTTPServer):
    """`overrule` takes "METHOD PATH", and may give a status, a body and headers in place of the usual answer."""

    request_queue_size = 64

    def __init__(self, objects, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.lease = objects, None
        self.requests, self.overrule = [], lambda line: None
        self.end_of_sessions = threading.Event()
        self.kubeconfig = folder / "kubeconfig"
        cluster = {"server": f"http://127.0.0.1:{self.server_address[1]}"}
        config = {
            "current-context": "mock",
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
            "clusters": [{"name": "mock", "cluster": cluster}],
            "users": [{"name": "mock", "user": {}}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    def count(self, pattern):
        return sum(bool(re.search(pattern, line)) for line in self.requests)

    def renew_sessions(self):
        """Ends the watches that are open, as their time would."""
        ending, self.end_of_sessions = self.end_of_sessions, threading.Event()
        ending.set()

    def usual_answer(self, method, path, sent):
        if "/leases" in path:
            self.lease = sent or self.lease
            return (200, self.lease) if self.lease else NOT_FOUND
        if method != "GET":
            return 201, {"kind": "Status", "status": {"allowed": True} if "reviews" in path else "Success"}
        if kind := KINDS.get(re.sub("/namespaces/[^/]+/", "/", path)):
            items = [each for each in self.objects if each["kind"] == kind]
            return 200, {"kind": f"{kind}List", "metadata": {"resourceVersion": "1"}, "items": items}
        for each in self.objects:
            if path == RESOURCES[each["kind"]].path(each["metadata"].get("namespace", ""), each["metadata"]["name"]):
                return 200, each | {"metadata": each["metadata"] | {"resourceVersion": "1"}}
        return NOT_FOUND
