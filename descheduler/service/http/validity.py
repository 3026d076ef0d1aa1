"""Tells when a certificate is not valid, or soon will not be. The API server then skips our webhooks in silence."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import structlog
from cryptography import x509

from descheduler.model.duration import format_time

log = structlog.get_logger()
_DAY = 86400
_ERROR_SECONDS = 600  # between two lines about the same fault
_EFFECT = "the API server skips the webhooks that use it, so no drain is guarded and no pod is placed directly"
_RENEW = (
    "for the chart's own certificate, run helm upgrade; under cert-manager, see kubectl describe certificate; "
    "otherwise replace the file, which needs no restart"
)
_CHECK_CLOCKS = f"compare the clocks of this node and of the issuer, or renew it: {_RENEW}"


class Validity(NamedTuple):
    """Of the certificate that is served from a file, in Unix seconds."""

    file: str
    start: float
    end: float

    @property
    def warning_from(self) -> float:
        """As in the chart's alert. cert-manager renews when a third is left, and so before this."""
        return self.end - min((self.end - self.start) / 10, 30 * _DAY)


def validities_in(files: Iterable[str]) -> Iterator[Validity]:
    for file in files:
        with suppress(OSError, ValueError):  # OpenSSL serves some that this library does not read
            leaf = x509.load_pem_x509_certificate(Path(file).read_bytes())
            yield Validity(file, leaf.not_valid_before_utc.timestamp(), leaf.not_valid_after_utc.timestamp())


class ValidityLog:
    """Logs each fault at once, and again while it lasts."""

    def __init__(self) -> None:
        self._logged_at: dict[tuple[str, object], float] = {}

    def check(self, served: Iterable[Validity], now: float) -> None:
        for each in served:
            facts = {"file": each.file, "notBefore": format_time(each.start), "notAfter": format_time(each.end)}
            if now > each.end:
                if self._is_due("expired", each, now, _ERROR_SECONDS):
                    log.error("The certificate has expired", **facts, effect=_EFFECT, remedy=_RENEW)
            elif now < each.start:
                if self._is_due("early", each, now, _ERROR_SECONDS):
                    log.error("The certificate is not yet valid", **facts, effect=_EFFECT, remedy=_CHECK_CLOCKS)
            elif now > each.warning_from and self._is_due("soon", each, now, _DAY):
                log.warning("The certificate expires soon", **facts, effect=f"from then on, {_EFFECT}", remedy=_RENEW)

    def note_rejection(self, client: str, alert: str, now: float) -> None:
        """Only the client knows of a wrong name, or of a caBundle that is wrong or has expired."""
        if self._is_due("rejected", None, now, _ERROR_SECONDS):
            effect = "if it is the API server, no drain is guarded and no pod is placed directly"
            remedy = "check the certificate's dates and names, and the caBundle of the webhooks"
            log.warning("A client has rejected the certificate", client=client, err=alert, effect=effect, remedy=remedy)

    def _is_due(self, fault: str, subject: object, now: float, pause: float) -> bool:
        if now < self._logged_at.get((fault, subject), -math.inf) + pause:
            return False
        self._logged_at[fault, subject] = now
        return True
