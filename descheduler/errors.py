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


class MissingPermission(ClusterError):
    """No run can do without these."""

    def __init__(self, *rules: str) -> None:
        self.why = f"for lack of permission to {', '.join(rules)}"
        super().__init__(f"nothing is evicted, {self.why}", 403)
