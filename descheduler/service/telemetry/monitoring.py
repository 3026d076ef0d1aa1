"""Gets the metrics to those who watch: on the port, through a Pushgateway, or both."""

from collections.abc import Callable
from contextlib import ExitStack

from descheduler.execution.commands import Announcing
from descheduler.options import Options
from descheduler.service.cycle import CycleResult
from descheduler.service.http.server import serve
from descheduler.service.telemetry.metrics import Metrics
from descheduler.service.telemetry.push import Pushgateway
from descheduler.service.webhook.port import WebhookPort, serve_with_webhook
from descheduler.supervisor import Supervisor


class Monitoring:
    def __init__(self, options: Options, is_guard_unavailable: Callable[[], bool]) -> None:
        self._serving = options.serving
        self._metrics = Metrics(is_guard_unavailable)
        # The state's name tells two installations apart, and stays the same from pod to pod.
        instance = ".".join(options.state or ())
        self._gateway = Pushgateway(options.pushgateway, instance) if options.pushgateway else None
        self._resumed = False

    def serve(self, stack: ExitStack, supervisor: Supervisor, ready: Callable[[], bool]) -> WebhookPort | None:
        """Opens the port, if there is one, and returns the webhook that shares it."""
        if not self._serving:
            return None
        render, note = self._metrics.render, self._metrics.note_validities
        if self._serving.cert_file:  # the API server could not trust a certificate that we made ourselves
            return stack.enter_context(
                serve_with_webhook(self._serving, supervisor, render, ready, note_validities=note)
            )
        stack.enter_context(serve(self._serving, supervisor, render, note_validities=note))
        return None

    def count(self, announcement: Announcing) -> None:
        self._metrics.count(announcement)

    def observe(self, outcome: CycleResult | None, seconds: float) -> None:
        if self._gateway and not self._resumed:  # only now, since another replica may have led meanwhile
            self._metrics.resume(self._gateway.last_pushed())
            self._resumed = True
        self._metrics.observe(outcome, seconds)
        if self._gateway:
            self._gateway.push(self._metrics)
