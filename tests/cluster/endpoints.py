"""Watches a namespace's EndpointSlices, which say where a Service's clients are sent."""

import json
import socket
import threading
from contextlib import suppress

from tests.cluster.kubelets import BROKEN
from tests.cluster.plane import wait_for


class Endpoints:
    """Sees every version of every slice, so a gap of any length shows in `gaps`."""

    def __init__(self, stage):
        self._stage, self._slices, self._served = stage, {}, set()
        self._path = f"/apis/discovery.k8s.io/v1/namespaces/{stage.namespace}/endpointslices"
        self._connection = stage.plane.connect()
        self._connection.request("GET", f"{self._path}?watch=1&resourceVersion=0", headers=stage.plane.headers())
        self._socket, self._gaps = self._connection.sock, set()
        self._thread = threading.Thread(target=self._watch, args=(self._connection.getresponse(),), daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def await_all(self):
        """Until every Service has had a ready endpoint."""
        names = {item["metadata"]["name"] for item in self._stage.plane.items(f"{self._stage.core}/services")}
        wait_for("every Service to have an endpoint", lambda: names <= self._served)

    def gaps(self):
        """The Services that had a ready endpoint, and at some later moment none."""

        def caught_up():
            listed = self._stage.plane.items(self._path)
            return all(
                self._slices.get(item["metadata"]["name"], {}).get("metadata") == item["metadata"] for item in listed
            )

        wait_for("the watch of EndpointSlices", caught_up)
        assert self._thread.is_alive()
        return set(self._gaps)

    def _watch(self, response):
        with suppress(*BROKEN):
            for line in response:
                self._see(**json.loads(line))

    def _see(self, type, object):
        slices = self._slices | {object["metadata"]["name"]: object}
        if type == "DELETED":
            del slices[object["metadata"]["name"]]
        service = _service_of(object)
        endpoints = [
            each for item in slices.values() if _service_of(item) == service for each in item["endpoints"] or ()
        ]
        if any(endpoint["conditions"]["ready"] for endpoint in endpoints):
            self._served.add(service)
        elif service in self._served:
            self._gaps.add(service)
        self._slices = slices


def _service_of(endpoint_slice):
    return endpoint_slice["metadata"]["labels"]["kubernetes.io/service-name"]
