"""The files of a release, and the ways to install: pipx, uvx, the Dockerfile's steps, and a strategy plugin on top."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from deploy.release import WHEEL_SOURCES, release
from descheduler.version import VERSION

ROOT = Path(__file__).parents[2]
DEMO = (f"--policy-config-file={ROOT}/examples/policy.yaml", f"--snapshot={ROOT}/examples/cluster.json")
PIP = ("-m", "pip", "-q", "--disable-pip-version-check")
IMAGE = "example.test:5000/team/descheduler"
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
    for name in WHEEL_SOURCES:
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


@pytest.fixture(scope="module")
def released(tool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    release(folder, image=IMAGE, helm=tool("helm"))
    return folder


def test_a_release_has_one_version_and_a_checksum_for_each_file(released):
    sums = dict(line.split("  ")[::-1] for line in (released / "SHA256SUMS").read_text().splitlines())
    files = [file for file in released.iterdir() if file.name != "SHA256SUMS"]
    assert sums == {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    endings = {name.removeprefix(f"descheduler-{VERSION}") for name in sums}
    assert endings == {"-py3-none-any.whl", ".tgz", "-cronjob.yaml", "-job.yaml", ".cdx.json"}


def test_the_released_chart_and_manifests_name_the_released_image(released, tool):
    chart = run(tool("helm"), "template", released / f"descheduler-{VERSION}.tgz", cwd=released)
    texts = {kind: (released / f"descheduler-{VERSION}-{kind.lower()}.yaml").read_text() for kind in ("CronJob", "Job")}
    for kind, text in (("CronJob", chart), *texts.items()):
        kinds = {each["kind"] for each in yaml.safe_load_all(text) if each}
        assert kinds & {"CronJob", "Job"} == {kind} and {"ClusterRole", "ValidatingAdmissionPolicy"} <= kinds
        assert re.findall(r'^ +image: "?([^"\n]+)', text, re.M) == [f"{IMAGE}:v{VERSION}"]


def test_the_sbom_lists_the_libraries_of_the_image(released, image):
    sbom = json.loads((released / f"descheduler-{VERSION}.cdx.json").read_text())
    listed = {(each["name"], each["version"]) for each in (sbom["metadata"]["component"], *sbom["components"])}
    installed = distributions(path=list(map(str, image.glob("opt/descheduler/lib/*/site-packages"))))
    found = {(each.name, each.version) for each in installed if each.name != "setuptools"}
    if sys.version_info[:2] != (3, 11):  # the lock file has other versions for another Python
        listed, found = ({name for name, _ in each} - {"cel-expr-python"} for each in (listed, found))
    assert listed == found


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--tag=v9.9.9", "descheduler/version.py says"),
        ("--image=example.test/descheduler:v1", "without a tag"),
        ("--image=example.test/Team/descheduler", "lower case"),
    ],
)
def test_a_wrong_tag_or_image_releases_nothing(flag, words, tmp_path):
    assert words in run(sys.executable, "-m", "deploy.release", flag, f"--folder={tmp_path}", cwd=ROOT, code=1)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("installer", "origin"), [("pipx", "git"), ("uvx", "wheel")])
def test_one_line_installs_it(installer, origin, released, source, tmp_path, monkeypatch):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "All")):
        run("git", *arguments, cwd=source)
    package = f"git+{source.as_uri()}" if origin == "git" else next(released.glob("*.whl"))
    programs = Path(sys.executable).parent
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    for name in ("PIPX_HOME", "PIPX_BIN_DIR", "PIPX_MAN_DIR", "UV_TOOL_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    if installer == "pipx":
        run(programs / "pipx", "install", package, cwd=tmp_path)
        assert acts(tmp_path / "PIPX_BIN_DIR/descheduler", tmp_path)
    else:
        advise = (programs / "uvx", "--python", sys.executable, "--from", package, "descheduler", "advise", DEMO[1])
        assert "CrowdedReplicas" in run(*advise, "--output=json", cwd=tmp_path)


def test_from_a_wheel_with_the_manuals_plugin(released, install, saved, tmp_path):
    copy("examples/plugin", tmp_path / "plugin")
    programs = install(next(released.glob("*.whl")), tmp_path / "plugin")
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
