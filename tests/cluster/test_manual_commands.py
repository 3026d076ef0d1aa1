"""The commands in the README and the manual, as they are written there, against a real API server."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PAGES = sorted((*Path().glob("*.md"), *Path("docs").glob("*.md")))
NEEDS_A_RELEASE = r"helm (install|upgrade|get) |kubectl .*cronjob[ /]descheduler"
# What cannot run inside a test, and what is run in its place.
STAND_INS = {
    r"make demo.*": "make --assume-old=.venv/.runtime demo",  # the tests' own environment is installed already
    r"(.* )?make (.*)": r"\1make --dry-run \2",  # they are the tests and the benchmarks themselves
    r"(pipx|uvx) .*": "",  # test_packaging installs with both
    r"(kubectl kustomize .*)": r"\1 --dry-run=server",  # the release that the page also needs has the same names
    r"(helm upgrade .*) --wait": r"\1",  # no pod starts
    r"(descheduler drain) -l pool=old (.*)": r"\1 node-c2 \2",  # the demo has no pools
    r"(kubectl .*) (delete job NAME|scale deployment) .*": "",  # the release is a CronJob, and no controller runs
    r"(docker|cosign) .*": "",  # they need a registry
    r"kubectl .* (logs|wait) .*": "",  # needs a kubelet
}


def commands_in(page):
    """Each line of a shell block, and each whole descheduler command in running text."""
    found = []
    for block, inline in re.findall(r"```sh\n(.*?)```|`(descheduler [^` ]+ [^`]+)`", page.read_text(), re.S):
        found += block.replace("\\\n", " ").splitlines()
        if inline and not re.search(r"\b[A-Z]{2,}\b", inline):  # capitals stand for the reader's own names
            found.append(" ".join(inline.split()))
    return [command.strip() for command in found if command.strip()]


def runnable(command):
    for pattern, stand_in in STAND_INS.items():
        if match := re.fullmatch(pattern, command):
            return match.expand(stand_in)
    return command


@pytest.fixture(scope="module")
def demo_cluster(new_plane):
    """The demo's nodes and pods. No controller runs, so what the chart installs does nothing."""
    with new_plane() as plane:
        for name in ("shop", "data"):
            plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        for item in json.loads(Path("examples/cluster.json").read_text())["items"]:
            if item["kind"] in ("Node", "Pod"):
                item["metadata"].pop("uid", None)
                item["spec"].pop("priority", None)
                for owner in item["metadata"].get("ownerReferences", ()):
                    owner["apiVersion"] = "apps/v1"
                for constraint in item["spec"].get("topologySpreadConstraints", ()):
                    constraint.setdefault("maxSkew", 1)
                plane.create(item | {"apiVersion": "v1"}, with_status=True)
        yield plane


@pytest.fixture
def shell(demo_cluster, tool, tmp_path):
    """Runs a script in what looks like a clone, with the files that the manual takes for the reader's own."""
    for path in Path.cwd().iterdir():
        if path.name != ".venv":
            (tmp_path / path.name).symlink_to(path)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    for name in ("policy.yaml", "old.yaml"):
        shutil.copy("examples/policy.yaml", tmp_path / name)
    shutil.copy("examples/cluster.json", tmp_path)
    (tmp_path / "values.yaml").write_text("deschedulerPolicy: {maxNoOfPodsToEvictTotal: 5, profiles: []}")
    config = json.loads(demo_cluster.admin_config.read_text())
    config["contexts"].append(config["contexts"][0] | {"name": "staging"})
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    folders = (Path(sys.executable).parent, Path(tool("kubectl")).parent, Path(tool("helm")).parent)
    environment = {
        "PATH": os.pathsep.join((*map(str, folders), os.environ["PATH"])),
        "HOME": str(tmp_path),
        "KUBECONFIG": str(tmp_path / "kubeconfig"),
        "KUBEBUILDER_ASSETS": str(folders[1]),
        "IMAGE": "example.test/descheduler",
    }

    def run(command):
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", command],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0 and "Traceback" not in done.stderr, f"{command}\n{done.stderr}"

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(page)], ids=lambda page: page.stem)
def test_each_command_succeeds(page, shell):
    commands = commands_in(page)
    releases = [command for command in commands if re.match(NEEDS_A_RELEASE, command)]
    if releases and not re.match(r"helm (install|upgrade --install) ", releases[0]):
        shell("helm install descheduler charts/descheduler -n kube-system --set image.repository=$IMAGE")
    try:
        for command in filter(None, map(runnable, commands)):
            shell(command)
    finally:
        if releases:
            shell("helm uninstall descheduler -n kube-system --ignore-not-found")
