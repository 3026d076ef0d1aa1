"""Every flag, with Go's syntax: `--dry-run=false`, `--v 3`, underscores for hyphens, and Go durations."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from descheduler.errors import InputError
from descheduler.model.duration import parse_duration
from descheduler.model.schedule import Schedule
from descheduler.spelling import closest

T = TypeVar("T")
COMMANDS = {
    "validate": "check a policy file, without a cluster",
    "snapshot": "save what planning needs, to try policies offline",
    "explain": "say why a pod is evicted, or is not",
    "capacity": "say how many nodes the pods need",
    "version": "print the version",
}
# Flags of the Go descheduler that mean nothing here, and whether each is a switch.
IGNORED = {
    **dict.fromkeys(("cert-dir", "http2-max-streams-per-connection", "vmodule", "log-flush-frequency"), False),
    **dict.fromkeys(("log-text-info-buffer-size", "log-json-info-buffer-size"), False),
    **dict.fromkeys(("enable-http2", "disable-http2-serving", "permit-address-sharing"), True),
    **dict.fromkeys(("log-text-split-stream", "log-json-split-stream", "otel-fallback-no-op-on-error"), True),
}
_PURPOSE = "Evicts a pod only when it can say where the replacement will go, and why that\nis better."
_EXAMPLES = """examples:
  descheduler --policy-config-file policy.yaml --dry-run
  descheduler --policy-config-file policy.yaml --descheduling-interval 5m
  descheduler snapshot > cluster.json
  descheduler --policy-config-file policy.yaml --snapshot cluster.json
  descheduler explain shop/web-0 --policy-config-file policy.yaml
  descheduler capacity --node-size cpu=8,memory=32Gi"""


def boolean(text: str) -> bool:
    if text not in ("1", "t", "T", "true", "True", "TRUE", "0", "f", "F", "false", "False", "FALSE"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text[0] in "1tT"


def _checked(convert: Callable[[str], T]) -> Callable[[str], T]:
    def checked(text: str) -> T:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def _number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text!r} is not a number")
    return value


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def _format_action_invocation(self, action: argparse.Action) -> str:
        return ", ".join(action.option_strings) if action.metavar == "" else super()._format_action_invocation(action)


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str) -> None:
        listing = "\n".join(f"  {name:10}{meaning}" for name, meaning in COMMANDS.items())
        about = f"{_PURPOSE}\n\ncommands:\n{listing}"
        operand = {"validate": " FILE", "explain": " NAMESPACE/POD", "": " [command]"}.get(command, "")
        super().__init__(
            "descheduler",
            f"descheduler{f' {command}' * bool(command)}{operand} [flags]",
            COMMANDS.get(command, about),
            None if command else _EXAMPLES,
            formatter_class=_Formatter,
            allow_abbrev=False,
            add_help=False,
        )
        self._command, self._switches, self._flags = command, set[str](), set[str]()
        self._group = self.add_argument_group("flags" if command else "common flags")
        self._group.add_argument("-h", "--help", action="help", help="show this help")
        self._common()
        if command not in ("validate", "version"):
            self._cluster()
        if not command:
            self._running()
            self._serving()
        self._logging()

    def error(self, message: str) -> NoReturn:
        raise InputError(
            f"{message.removeprefix('argument ')}; see descheduler {f'{self._command} ' * bool(self._command)}--help"
        )

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        words, rest = [], iter(arguments)
        for word in rest:
            name, equals, value = word.partition("=")
            name = name.replace("_", "-")
            if name in self._switches:  # as in Go, a switch takes a value only after =
                words.append(f"{name}={value if equals else 'true'}")
            elif name in self._flags:  # joined, since argparse would take a value such as -1s for a flag
                value = value if equals else next(rest, None)  # type: ignore[assignment]
                words.append(name if value is None else f"{name}={value}")
            elif word.startswith("--") and word != "--help":
                match = closest(name, self._flags | self._switches)
                self.error(f"unknown flag {name}" + f"; did you mean {match}?" * bool(match))
            else:
                words.append(word)
        parsed, extra = self.parse_known_args(words)
        if extra:
            match = closest(extra[0], COMMANDS) if not self._command else None
            hint = "; give a switch its value as --flag=false" * (extra[0] in ("true", "false"))
            self.error(f"unexpected argument {extra[0]!r}{hint}" + f"; did you mean {match}?" * bool(match))
        return parsed

    def _section(self, title: str) -> None:
        self._group = self.add_argument_group(title)

    def _flag(
        self, names: str, metavar: str | None, meaning: str, convert: Callable[[str], Any] = str, **more: Any
    ) -> None:
        self._flags.update(names.split())
        self._group.add_argument(*names.split(), metavar=metavar, help=meaning, type=_checked(convert), **more)

    def _switch(self, name: str, meaning: str, default: bool | None = False) -> None:
        self._switches.add(name)
        self._group.add_argument(name, metavar="", help=meaning, type=_checked(boolean), default=default)

    def _common(self) -> None:
        command = self._command
        if command == "validate":
            self._group.add_argument(
                "file", metavar="FILE", nargs="?", help="a policy, ConfigMap, Helm values, HelmRelease or Application"
            )
            self._switch("--strict", "treat warnings as errors")
        if command == "explain":
            self._group.add_argument("pod", metavar="NAMESPACE/POD")
        if command in ("", "explain", "snapshot", "validate"):
            meaning = "also save the measured load that this policy uses" if command == "snapshot" else "the policy"
            self._flag("--policy-config-file", "FILE", argparse.SUPPRESS if command == "validate" else meaning)
        if not command:
            self._switch("--dry-run", "print the plan, and change nothing")
            self._switch("--yes", "do not ask before evicting")
        if command in ("", "explain", "capacity"):
            self._flag("--snapshot", "FILE", "read this file, not a cluster; - is standard input")
            self._flag("--scheduler-config", "FILE", "the cluster's KubeSchedulerConfiguration")
        formats = {
            "": "table json html",
            "capacity": "table json html",
            "explain": "table json",
            "validate": "text yaml json",
        }
        if choices := formats.get(command, "").split():
            self._flag("--output", None, f"default: {choices[0]}", choices=choices, default=choices[0])
        if command == "capacity":
            self._flag(
                "--pool-label", "KEY", "the node label that names pools (default: the usual cloud labels)", default=""
            )
            self._flag(
                "--node-size",
                "SIZE",
                "a machine to compare, as cpu=8,memory=32Gi or 8x32Gi; may be repeated",
                action="append",
                default=[],
            )
            self._flag("--reserved", "SIZE", "what the system keeps of each such machine, as cpu=200m,memory=1Gi")

    def _cluster(self) -> None:
        self._section("cluster")
        self._flag(
            "--kubeconfig --client-connection-kubeconfig",
            "FILE",
            "default: in-cluster, else $KUBECONFIG or ~/.kube/config",
        )
        self._flag(
            "--client-connection-qps",
            "N",
            "requests a second; 0 is 5 for each API group, and -1 no limit",
            _number,
            default=0,
        )
        self._flag("--client-connection-burst", "N", "requests at once; 0 is 10", int, default=0)
        if self._command in ("", "explain"):
            self._flag("--state-configmap", "NAMESPACE/NAME", "keeps back-offs and a summary between runs")

    def _running(self) -> None:
        self._section("running periodically")
        self._flag(
            "--descheduling-interval",
            "DURATION",
            "start at once, then every 5m, say; 0 runs once",
            parse_duration,
            default=0,
        )
        self._flag("--schedule", "CRON", "as in a CronJob; UTC, unless it starts with CRON_TZ=zone", Schedule)
        self._flag("--feature-gates", "NAME=BOOL,...", "EvictionsInBackground", _names, action="extend", default=[])
        self._section("leader election")
        self._switch("--leader-elect", "act only while holding a Lease")
        for name, default in (("lease-duration", "137s"), ("renew-deadline", "107s"), ("retry-period", "26s")):
            self._flag(f"--leader-elect-{name}", "DURATION", f"default: {default}", parse_duration, default=default)
        for name, default in (("lock", "leases"), ("name", "descheduler"), ("namespace", "kube-system")):
            self._flag(f"--leader-elect-resource-{name}", name.upper(), f"default: {default}", default=default)

    def _serving(self) -> None:
        self._section("HTTPS /metrics and /healthz")
        self._flag("--secure-port", "PORT", "default: 10258 in a pod or when periodic; 0 is off", int)
        self._flag("--bind-address", "IP", "default: 0.0.0.0", default="0.0.0.0")
        self._switch("--disable-metrics", "serve /healthz alone")
        self._switch("--permit-port-sharing", "listen with SO_REUSEPORT")
        self._flag("--tls-cert-file", "FILE", "default: a self-signed certificate")
        self._flag("--tls-private-key-file", "FILE", "its key")
        self._flag(
            "--tls-sni-cert-key",
            "CERT,KEY[:NAMES]",
            "a certificate for certain host names",
            action="append",
            default=[],
        )
        self._flag("--tls-min-version", "VERSION", "VersionTLS12, the lowest served, or VersionTLS13")
        self._flag(
            "--tls-cipher-suites", "NAMES", "for TLS 1.2, by their IANA names", _names, action="extend", default=[]
        )
        self._flag("--tls-curve-preferences", "IDS", "23, 24, 25 or 29", _names, action="extend", default=[])
        self._section("tracing (needs the otel extra)")
        self._flag("--otel-collector-endpoint", "HOST:PORT", "OTLP over gRPC")
        self._flag("--otel-transport-ca-cert", "FILE", "default: plain text")
        self._flag("--otel-service-name", "NAME", "default: descheduler", default="descheduler")
        self._flag("--otel-trace-namespace", "NAME", "the service's namespace", default="")
        self._flag("--otel-sample-rate", "RATE", "default: 1", _number, default=1)
        for name, is_switch in IGNORED.items():
            if is_switch:
                self._switch(f"--{name}", argparse.SUPPRESS, None)
            else:
                self._flag(f"--{name}", None, argparse.SUPPRESS)

    def _logging(self) -> None:
        self._section("logs, on standard error")
        self._flag("-v --v", "LEVEL", "1 logs each eviction", int, default=0)
        self._flag("--logging-format", None, "default: text", choices=("text", "json"), default="text")


def split_command(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """The command may follow flags, as with kubectl, unless it is the value of one."""
    for position, word in enumerate(arguments):
        is_value = position and re.fullmatch(r"-[^=]+", arguments[position - 1])
        if word in COMMANDS and not is_value:
            return word, [*arguments[:position], *arguments[position + 1 :]]
    return "", list(arguments)
