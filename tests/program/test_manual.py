"""The manual says what the program does."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from descheduler.policy.loader import parse_policy
from descheduler.policy.plugins import Plugins
from descheduler.testing import policy
from descheduler.version import VERSION
from examples.plugin.leave_spot import LeaveSpotNodes

README = Path("README.md")
PAGES = {path: path.read_text() for path in sorted((*Path().glob("*.md"), *Path("docs").glob("*.md")))}
POLICIES = [
    pytest.param(block, id=f"{path.stem}-{number}")
    for path, text in PAGES.items()
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", text, re.S))
    if "profiles:" in block and "KubeSchedulerConfiguration" not in block
]


def page(name):
    return PAGES[Path("docs", f"{name}.md")]


@pytest.mark.parametrize("text", POLICIES)
def test_every_policy_shown_loads_without_a_warning(text):
    assert parse_policy(text, strict=True, plugins=Plugins({"LeaveSpotNodes": LeaveSpotNodes})).policy.steps


def test_the_plugin_shown_is_the_one_that_is_installed_and_run():
    for name in ("leave_spot.py", "pyproject.toml", "test_leave_spot.py"):
        assert Path("examples/plugin", name).read_text() in page("plugins")


def test_the_plan_shown_is_the_demos(cli):
    shown = re.search(r"```text\n(Plan:.*?)```", page("first-policy"), re.S)[1]
    demo = ("--policy-config-file=examples/policy.yaml", "--snapshot=examples/cluster.json")
    assert shown in cli(*demo, env=os.environ | {"COLUMNS": "80"}).stdout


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
    assert [path for path in PAGES if f"]({path})" not in PAGES[README]] == [README]


def test_the_manual_stays_short():
    assert sum(len(text.split()) for path, text in PAGES.items() if path == README or path.parent.name) <= 30_000


def test_a_task_fits_on_two_screens_and_ends_with_how_to_check_it():
    listed = re.findall(r"^\| (?:First steps|Tasks) \|.*", PAGES[README], re.M)
    tasks = set(re.findall(r"docs/([\w-]+)\.md", "".join(listed))) - {"glossary"}
    assert "draining" in tasks
    for name in tasks:
        assert len(page(name).splitlines()) <= 70, name
        assert re.findall(r"^## (.*)", page(name), re.M)[-1] == "Check that it worked", name


def test_each_image_tag_shown_is_this_versions():
    text = "".join(text for path, text in PAGES.items() if path.name != "CHANGELOG.md")
    assert set(re.findall(r"(?:IMAGE:|image\.tag=|tags/)v([\d.]+\d)", text)) == {VERSION}


def test_the_changelog_has_this_version_and_its_upgrade_step_restores_plain_evictions():
    text = PAGES[Path("CHANGELOG.md")]
    chart = yaml.safe_load(Path("charts/descheduler/Chart.yaml").read_text())
    assert re.search(r"^## (.*)", text, re.M)[1] == VERSION == chart["version"] == chart["appVersion"]
    step = yaml.safe_load(re.search(r"```yaml\n(.*?)```", text, re.S)[1])
    pacing = parse_policy(json.dumps(policy(RemoveDuplicates={}) | step), strict=True).policy.settings.pacing
    assert (pacing.surge, pacing.allow_downtime, pacing.lost_work) == ("Never", True, True)
    assert pacing.traffic_grace.seconds == pacing.min_ready_seconds == 0
