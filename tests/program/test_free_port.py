"""The tests' own servers: each must still find its port free when it has started, whatever runs beside it."""

import socket
import subprocess
import sys
from pathlib import Path

from tests.cluster import plane
from tests.cluster.plane import free_port

EPHEMERAL_RANGE = Path("/proc/sys/net/ipv4/ip_local_port_range")


def test_no_port_is_given_twice_in_one_process_or_in_two():
    ours = [free_port() for _ in range(150)]
    script = "from tests.cluster.plane import free_port; print(*(free_port() for _ in range(150)))"
    root = Path(__file__).parents[2]
    theirs = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True, check=True)
    assert len({*ours, *map(int, theirs.stdout.split())}) == 300


def test_the_kernel_gives_the_port_to_no_other_socket():
    first = int(EPHEMERAL_RANGE.read_text().split()[0]) if EPHEMERAL_RANGE.exists() else 49152
    assert free_port() < first


def test_a_port_on_which_another_program_listens_is_passed_over(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        monkeypatch.setattr(plane, "PORTS", [taken, *plane.PORTS])
        assert free_port() != taken
