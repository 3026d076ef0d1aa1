"""The manual says what the program does."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from descheduler import Code, api
from descheduler.execution.record import Outcome
from descheduler.planning.config.evictor import DefaultEvictor
from descheduler.planning.config.settings import Pacing, Placement, Settings
from descheduler.policy.binding import keys_of
from descheduler.policy.loader import parse_policy
from descheduler.policy.plugins import Plugins
from descheduler.testing import policy
from descheduler.version import VERSION
from examples.plugin.leave_spot import LeaveSpotNodes

PAGES = {
    path: path.read_text() for path in (Path("README.md"), Path("CHANGELOG.md"), *sorted(Path("docs").glob("*.md")))
}
POLICIES = [
    pytest.param(block, id=f"{path.stem}-{number}")
    for path, text in PAGES.items()
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", text, re.S))
    if "profiles:" in block and "KubeSchedulerConfiguration" not in block
]


def page(names):
    return "".join(PAGES[Path("docs", f"{name}.md")] for name in names.split())


@pytest.mark.parametrize("text", POLICIES)
def test_every_policy_shown_loads_without_a_warning(text):
    assert parse_policy(text, strict=True, plugins=Plugins({"LeaveSpotNodes": LeaveSpotNodes})).policy.steps


def test_the_plugin_shown_is_the_one_that_is_installed_and_run():
    for name in ("leave_spot.py", "pyproject.toml", "test_leave_spot.py"):
        assert Path("examples/plugin", name).read_text() in page("plugins")


def test_the_plan_in_the_readme_is_the_demos(cli):
    shown = re.search(r"```text\n(Plan:.*?)```", PAGES[Path("README.md")], re.S)[1]
    demo = ("--policy-config-file=examples/policy.yaml", "--snapshot=examples/cluster.json")
    assert shown in cli(*demo, env=os.environ | {"COLUMNS": "80"}).stdout


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("policy", [key for part in (Settings, Placement, Pacing, DefaultEvictor) for key in keys_of(part)]),
        ("strategies packing", [term for name, strategy in Plugins().items() for term in (name, *keys_of(strategy))]),
        ("decisions", [*Code, *Outcome]),
        ("plugins", api.__all__),
    ],
)
def test_every_key_code_and_public_name_is_described(name, terms):
    assert [term for term in terms if not re.search(rf"\b{term}\b", page(name))] == []


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            linked = path.parent / target if target else path
            assert linked.exists(), f"{path}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{path}: {target}#{anchor}"


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert [path for path in pages if f"]({path})" not in PAGES[readme]] == []


def test_the_changelog_has_this_version_and_its_upgrade_step_restores_plain_evictions():
    text = PAGES[Path("CHANGELOG.md")]
    chart = yaml.safe_load(Path("charts/descheduler/Chart.yaml").read_text())
    assert re.search(r"^## (.*)", text, re.M)[1] == VERSION == chart["version"] == chart["appVersion"]
    step = yaml.safe_load(re.search(r"```yaml\n(.*?)```", text, re.S)[1])
    pacing = parse_policy(json.dumps(policy(RemoveDuplicates={}) | step), strict=True).policy.settings.pacing
    assert (pacing.surge, pacing.allow_downtime, pacing.lost_work) == ("Never", True, True)
    assert pacing.traffic_grace.seconds == pacing.min_ready_seconds == 0
