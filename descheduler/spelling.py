"""Guesses what a misspelt name was meant to be."""

import difflib
from collections.abc import Iterable


def closest(word: str, choices: Iterable[str]) -> str | None:
    lowered = {choice.lower(): choice for choice in choices}
    found = difflib.get_close_matches(word[:80].lower(), lowered, n=1, cutoff=0.72)
    return lowered[found[0]] if found else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    names = list(choices)
    if match := closest(word, names):
        return f"did you mean {match}?"
    return f"the choices are {', '.join(filter(None, names))}" if names else "nothing can be set here"
