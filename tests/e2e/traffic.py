"""Requests through Services, and a record of those that fail."""

import http.client
import random
import select
import threading
import time

TIMEOUT_SECONDS = 5


class Client:
    """Sends one request at a time, and never repeats one."""

    def __init__(self, address, *, host=None, keeps_alive=False, timeout=TIMEOUT_SECONDS):
        self._connection = http.client.HTTPConnection(address, timeout=timeout)
        self._headers, self._keeps_alive = {"Host": host or address}, keeps_alive
        self.connections = 0

    def failure(self):
        """None if a request is answered."""
        connection = self._connection
        # Like any pool, it notices that the server has closed an idle connection.
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()
        self.connections += connection.sock is None
        try:
            connection.request("GET", "/", headers=self._headers)
            reply = connection.getresponse()
            return None if reply.read() and reply.status == 200 else f"status {reply.status}, or no body"
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            return type(error).__name__
        finally:
            if not self._keeps_alive:
                connection.close()


def failure_of(address, timeout=TIMEOUT_SECONDS):
    """None if a request on a new connection is answered."""
    return Client(address, timeout=timeout).failure()


class Traffic:
    """While it is open, each client sends one request after another, up to `per_second` of them."""

    def __init__(self, clients, per_second):
        self._pause = 1 / per_second
        self.sent = dict.fromkeys(clients, 0)
        self.failures = []  # the client's name, the time of day and the error
        self._over = threading.Event()
        self._callers = [threading.Thread(target=self._call, args=each, daemon=True) for each in clients.items()]

    def __enter__(self):
        for caller in self._callers:
            caller.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        for caller in self._callers:
            caller.join()

    def _call(self, name, client):
        due = time.monotonic() + random.random() * self._pause
        while not self._over.wait(due - time.monotonic()):
            due = time.monotonic() + self._pause  # so that requests which fail at once do not make for more of them
            self.sent[name] += 1
            began = time.strftime("%H:%M:%S", time.gmtime())
            if failure := client.failure():
                self.failures.append((name, began, failure))
