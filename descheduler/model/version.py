"""Kubernetes versions, of which only the first two numbers matter here."""

import re
from typing import NamedTuple

_VERSION = re.compile(r"v?(\d{1,3})\.(\d{1,3})(?:[-+.].*)?", re.ASCII)


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


def find_version(text: str) -> Version | None:
    """Reads 1.36, v1.36.2 and v1.36.2-eks-1a2b3c4 alike."""
    match = _VERSION.fullmatch(text.strip())
    return Version(int(match[1]), int(match[2])) if match else None
