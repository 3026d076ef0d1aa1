"""Requests through Services, and a record of those that fail."""

import http.client
import threading
import time

TIMEOUT_SECONDS = 5


def failure_of(address, timeout=TIMEOUT_SECONDS):
    """None if a request on a new connection is answered."""
    connection = http.client.HTTPConnection(address, timeout=timeout)
    try:
        connection.request("GET", "/")
        reply = connection.getresponse()
        return None if reply.status == 200 and reply.read() else f"status {reply.status}, or no body"
    except (OSError, http.client.HTTPException) as error:
        return type(error).__name__
    finally:
        connection.close()


class Traffic:
    """While it is open, each Service gets one request after another, up to `per_second` of them."""

    def __init__(self, addresses, per_second):
        self._pause = 1 / per_second
        self.sent = dict.fromkeys(addresses, 0)
        self.failures = []  # the app, the time of day and the error
        self._over = threading.Event()
        self._callers = [threading.Thread(target=self._call, args=each, daemon=True) for each in addresses.items()]

    def __enter__(self):
        for caller in self._callers:
            caller.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        for caller in self._callers:
            caller.join()

    def _call(self, app, address):
        while not self._over.wait(self._pause):
            self.sent[app] += 1
            began = time.strftime("%H:%M:%S", time.gmtime())
            if failure := failure_of(address):
                self.failures.append((app, began, failure))
