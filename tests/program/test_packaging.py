"""The ways to install: a wheel, a git URL, the Dockerfile's steps, and a strategy plugin on top."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEMO = (f"--policy-config-file={ROOT}/examples/policy.yaml", f"--snapshot={ROOT}/examples/cluster.json")
PIP = ("-m", "pip", "-q", "--disable-pip-version-check")
SOURCES = ("descheduler", "strategies", "charts", "pyproject.toml", "README.md", "LICENSE")
TEST_RUNNER = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")


def run(*command, cwd, code=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=280)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def copy(name, target):
    if (ROOT / name).is_dir():
        shutil.copytree(ROOT / name, target, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, target)


def acts(program, folder):
    page = run(program, *DEMO, "--output=html", cwd=folder)  # needs the strategies' entry points and the stylesheet
    (folder / "values.yaml").write_text("kind: Deployment\n")
    default = run(program, "validate", "values.yaml", "--output=yaml", cwd=folder)  # needs the chart's policy
    return "shop/search-" in page and "prefers-color-scheme" in page and "profiles:" in default


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    for name in SOURCES:
        copy(name, tmp_path / "source" / name)
    return tmp_path / "source"


@pytest.fixture
def install(tmp_path):
    """Installs into a new environment. That borrows this one's libraries, but cannot see the checkout."""
    home = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", home, cwd=tmp_path)
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(str(tmp_path / "libraries"))
    (tmp_path / "libraries").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "descheduler" not in entry.name:
            (tmp_path / "libraries" / entry.name).symlink_to(entry)

    def pip(*requirements):
        run(home / "bin/python", *PIP, "install", "--no-deps", *requirements, cwd=tmp_path)
        return home / "bin"

    return pip


def test_from_a_git_url(source, install, tmp_path):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "All")):
        run("git", *arguments, cwd=source)
    assert acts(install(f"git+{source.as_uri()}") / "descheduler", tmp_path)


def test_from_a_wheel_with_the_manuals_plugin(source, install, saved, tmp_path):
    run(sys.executable, *PIP, "wheel", "--no-deps", source, cwd=tmp_path)
    copy("examples/plugin", tmp_path / "plugin")
    programs = install(next(tmp_path.glob("descheduler-*.whl")), tmp_path / "plugin")
    assert acts(programs / "descheduler", tmp_path)
    assert acts(programs / "kubectl-deschedule", tmp_path)

    shutil.move(tmp_path / "plugin/test_leave_spot.py", tmp_path)
    assert "1 passed" in run(programs / "python", "-m", "pytest", "test_leave_spot.py", cwd=tmp_path)
    wrong = saved("profiles: [{pluginConfig: [{name: LeaveSpotNodes, args: {minPriority: high}}]}]", "policy.yaml")
    complaint = run(programs / "descheduler", "validate", wrong, cwd=tmp_path, code=1)
    assert "args.minPriority: expected a whole number" in complaint


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """No container engine is needed: the Dockerfile's steps run under a folder that stands in for the image's root."""
    root, admitted = tmp_path_factory.mktemp("image"), (ROOT / ".dockerignore").read_text().split()
    for folder in ("src", "bin"):
        (root / folder).mkdir(parents=True)
    # With the checkout on its path, pip would take the package for installed.
    environment = os.environ | {"EXTRA": "", "TRIM": "yes", "PYTHONPATH": ""}
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        verb, _, rest = line.partition(" ")
        if verb == "COPY" and not rest.startswith("--from"):
            for name in rest.split()[:-1]:
                assert f"!{name}" in admitted
                copy(name, root / "src" / name)
        elif verb == "RUN" and "/usr/local" not in rest:
            command = re.sub(r"(?<!\S)/(?=opt/|bin/)", f"{root}/", rest)
            command = re.sub("^python", shlex.quote(sys.executable), command)
            subprocess.run(command, shell=True, cwd=root / "src", env=environment, check=True)
    shutil.rmtree(root / "src")  # the second stage copies the environment alone
    return root


def test_the_images_environment_is_trimmed_and_has_every_import_compiled(image, tmp_path):
    (libraries,) = image.glob("opt/descheduler/lib/*/site-packages")
    assert not (libraries / "kubernetes/aio").exists()
    python = image / "opt/descheduler/bin/python"
    found = json.loads(run(python, "-IB", Path(__file__).with_name("every_import.py"), cwd=tmp_path))
    assert found == {"missing": ["grpc", "opentelemetry"], "not compiled": []}  # those two are the extra `otel`


def test_the_dockerfiles_install_steps(image, tmp_path):
    assert acts(image / "bin/descheduler", tmp_path)


def test_credentials_and_device_selectors_work_in_the_image(image, tmp_path):
    """Their libraries load more as they are used, which no reading of our own imports would show."""
    for name in TEST_RUNNER:
        found = Path(find_spec(name).origin)
        found = found.parent if found.name == "__init__.py" else found
        (tmp_path / found.name).symlink_to(found)
    copy("tests", tmp_path / "tests")
    (tmp_path / "tests/conftest.py").unlink()
    python = image / "opt/descheduler/bin/python"
    tests = ("program/test_credentials.py", "unit/simulation/cluster/test_devices.py")
    output = run(python, "-EBm", "pytest", "-q", *(f"tests/{name}" for name in tests), cwd=tmp_path)
    assert re.search(r"^\d+ passed in", output, re.M)
