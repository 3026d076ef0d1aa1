"""Shell completion, which shtab derives from the parsers."""

import argparse

import shtab

from descheduler.cli.flags import COMMANDS, RUN, parser_for

_PATHS = ("FILE", "OLD", "NEW")


def completion_script(shell: str) -> str:
    """Each command has a parser of its own, so for shtab they are first joined into one tree."""
    tree = argparse.ArgumentParser("descheduler", parents=[_with_paths(RUN)], add_help=False)
    commands = tree.add_subparsers()
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.meaning, parents=[_with_paths(name)], add_help=False)
    return shtab.complete(tree, shell)


def _with_paths(command: str) -> argparse.ArgumentParser:
    parser = parser_for(command)
    for action in parser.listed:
        if action.metavar in _PATHS:
            action.complete = shtab.FILE  # type: ignore[attr-defined]
    return parser
