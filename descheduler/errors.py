"""Errors that reach the operator as one message and exit code 1, never as a traceback."""


class DeschedulerError(Exception):
    """Base of every expected failure."""


class InputError(DeschedulerError):
    """A flag, policy, kubeconfig or snapshot is bad."""


class ClusterError(DeschedulerError):
    """The cluster could not be reached, or refused a request. `status` is 0 when no answer came."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status
