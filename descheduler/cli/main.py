"""The entry point. Each command imports what it needs, so that the quick ones stay quick."""

import atexit
import gc
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

from descheduler.cli.flags import COMMANDS, RUN, parser_for, split_command
from descheduler.errors import DeschedulerError, InputError
from descheduler.imports import deferred_module, standing_in
from descheduler.report.terminal import plain
from descheduler.service.collector import collector_paused
from descheduler.version import VERSION


def main(arguments: Sequence[str] | None = None) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # a thread for each of the node's cores would only cost memory
    atexit.register(gc.freeze)  # the kernel frees a large cluster at once, where Python would go object by object
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    command, flags = RUN, None
    try:
        command, rest = split_command(sys.argv[1:] if arguments is None else arguments)
        flags = parser_for(command, _program()).read(rest, COMMANDS if command == RUN else ())
        return _dispatch(command, flags)
    except DeschedulerError as error:
        _complain(str(error), flags)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        is_a_verdict = command == "drain" or getattr(flags, "exit_code", False)
        return 1 if is_a_verdict else 0
    except OSError as error:
        _complain(str(error), flags)
    except MemoryError:
        _complain("out of memory", flags)
    except KeyboardInterrupt:
        return 130
    return 1


def _program() -> str:
    """kubectl runs `kubectl-deschedule` for `kubectl deschedule`."""
    return "kubectl deschedule" if os.path.basename(sys.argv[0]).startswith("kubectl-") else "descheduler"


def _dispatch(command: str, flags: Namespace) -> int:
    if command == "version" or (command == RUN and flags.version):
        print(f"descheduler {VERSION} (Python {sys.version.split()[0]})")
        return 0
    if command == "completion":
        from descheduler.cli.completion import completion_script

        print(completion_script(flags.shell))
        return 0
    if command == "validate":
        return _validate(flags)
    # structlog imports rich wherever that is installed, for tracebacks in colour, and asyncio for its async methods.
    with collector_paused(), standing_in({"rich": None, "asyncio": deferred_module("asyncio")}):
        from descheduler.cli.commands import run_command

    return run_command(command, flags)


def _validate(flags: Namespace) -> int:
    import msgspec

    from descheduler.decoding.documents import dump
    from descheduler.policy.loader import read_policy

    if not (path := flags.file or flags.policy_config_file):
        raise InputError("validate needs a file")
    policy, document = read_policy(path, strict=flags.strict)
    for warning in policy.warnings:
        print(plain(f"warning: {warning}"), file=sys.stderr)
    if flags.output == "text":
        names = [*(step.name for step in policy.steps), *(["the guard"] if policy.settings.drains.guard else [])]
        enabled = ", ".join(dict.fromkeys(names)) or "no strategy"
        print(plain(f"{path} is valid, and enables {enabled}"))
    else:
        encoded = msgspec.json.encode(document, enc_hook=str)
        print(
            msgspec.json.format(encoded).decode()
            if flags.output == "json"
            else dump(msgspec.json.decode(encoded)).rstrip()
        )
    return 0


def _complain(message: str, flags: Namespace | None) -> None:
    if flags and flags.logging_format == "json":
        import logging

        import structlog

        from descheduler.logs import configure_logs

        configure_logs(logging.ERROR, as_json=True)
        structlog.get_logger().error("Run failed", err=message)
        return
    with suppress(OSError):
        print("error: " + "\n  ".join(map(plain, message.split("\n  "))), file=sys.stderr)
