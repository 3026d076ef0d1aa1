import json
import subprocess
import sys

import pytest


@pytest.fixture
def cli():
    def run(*arguments, code=0, **more):
        done = subprocess.run(
            [sys.executable, "-m", "descheduler", *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=60,
            **more,
        )
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
        return done

    return run


@pytest.fixture
def saved(tmp_path):
    def save(value, name="cluster.json"):
        (tmp_path / name).write_text(value if isinstance(value, str) else json.dumps(value))
        return tmp_path / name

    return save
