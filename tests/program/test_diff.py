"""`diff` gives no false all-clear, and `--at` sets the time of a plan."""

import base64
import json
import os

import pytest
from markdown_it import MarkdownIt

from descheduler.analysis.diff.times import inside_windows
from descheduler.decoding.wire import KINDS
from descheduler.model.duration import format_time
from descheduler.policy.loader import parse_policy
from descheduler.testing import NOW, node, policy, replicas
from tests.program.loopback import Authority, Server
from tests.specs import taints

# NOW is midnight on Thursday, 1 January 2026.
SUNDAYS = [{"schedule": "0 2 * * sun", "duration": "1h"}]
SUNDAY = "2026-01-04T02:00:00Z"
# Node a is at 40%: below a target of 48%, and one pod above a target of 31%.
LOPSIDED = [node("a"), node("b"), *replicas("web", "aaaa", 400)]


def balance(target, **pacing):
    low = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": target}}
    return policy({"pacing": pacing}, LowNodeUtilization=low)


@pytest.fixture
def diff(cli, saved):
    def run(old, new, *flags, code=0):
        cluster = saved({"kind": "Snapshot", "version": 1, "takenAt": format_time(NOW), "items": LOPSIDED})
        files = saved(old, "old.json"), saved(new, "new.json")
        return cli(
            "diff", *files, f"--snapshot={cluster}", *flags, code=code, env=os.environ | {"COLUMNS": "200"}
        ).stdout

    return run


def test_outside_a_window_it_plans_inside_it_and_marks_the_settings_that_add_risk(diff):
    old = balance(48, windows=SUNDAYS, surge="WhenNeeded", allowDowntime=False)
    new = balance(31, windows=SUNDAYS)
    found = json.loads(diff(old, new, "-o", "json", "--exit-code", code=2))
    target = "profiles[default].LowNodeUtilization.targetThresholds.cpu"
    assert found["settings"] == [
        {"key": "pacing.surge", "old": "WhenNeeded", "new": "Never", "risk": "Higher"},
        {"key": "pacing.allowDowntime", "old": False, "new": True, "risk": "Higher"},
        {"key": target, "old": 48, "new": 31, "risk": "Higher"},
    ]
    assert [(row["node"], row["expectedNodes"]) for row in found["added"]] == [("a", ["b"])]
    assert found["old"]["plannedAt"] == found["new"]["plannedAt"] == SUNDAY
    table = diff(old, new)
    assert f"both plans are for {SUNDAY}, inside the window" in table and "3 settings changed: 3 add risk." in table
    assert [target, "ADDS", "RISK", "48", "31"] in map(str.split, table.splitlines())
    page = diff(old, new, "-o", "markdown")
    assert "| pacing.surge | ADDS RISK | WhenNeeded | Never |" in page and "inside the window" in page


def test_at_is_kept_even_outside_the_window(diff):
    old, new = (balance(target, windows=SUNDAYS) for target in (48, 31))
    found = json.loads(diff(old, new, "-o", "json", "--at=2026-01-04T03:00:00Z"))
    assert (found["added"], found["notes"], len(found["settings"])) == ([], [], 1)
    assert "outside pacing.windows; the next window opens at 2026-01-11T02:00:00Z" in found["warnings"]


def test_a_dropped_protection_is_a_change_on_a_cluster_at_rest(diff):
    table = diff(taints(), taints(evictLocalStoragePods=True), "--exit-code", "-n", "default", code=2)
    assert table.startswith("1 setting changed: 1 adds risk. On this cluster, both policies plan the same 0 evictions.")
    assert diff(taints(minPodAge="60s"), taints(minPodAge="1m"), "--exit-code").startswith("No change")


def test_a_setting_stays_text_and_a_long_one_hides_no_other(diff):
    name = "@team | <b>x</b>\x1b[2J"
    old, new = (policy(RemoveDuplicates={"namespaces": {"exclude": each}}) for each in ([name] * 2000, ["a"]))
    new["profiles"][0]["name"] = name
    assert "\x1b" not in diff(old, new)
    tokens = MarkdownIt("commonmark").enable("table").parse(diff(old, new, "-o", "markdown"))
    cells = [tokens[at + 1].children for at, token in enumerate(tokens) if token.type == "td_open"]
    assert len(cells) == 2 * 4 and {part.type for cell in cells for part in cell} <= {"text", "code_inline"}


@pytest.mark.parametrize(
    ("old", "new", "hours"),
    [
        (None, None, (0, 0)),
        (("0 23 * * *", "2h"), None, (0, 0)),
        (None, ("0 9 * * *", "1h"), (9, 9)),
        (("0 9 * * *", "8h"), ("0 12 * * *", "1h"), (12, 12)),
        (("0 9 * * *", "1h"), ("0 9 * * sat", "1h"), (57, 57)),
        (("0 9 * * *", "1h"), ("0 10 * * *", "1h"), (9, 10)),
    ],
)
def test_both_are_planned_for_one_time_if_their_windows_overlap(old, new, hours):
    windows = ([{"schedule": each[0], "duration": each[1]}] if each else [] for each in (old, new))
    policies = (parse_policy(json.dumps(balance(48, windows=each))).policy for each in windows)
    assert inside_windows(*policies, NOW) == tuple(NOW + 3600 * hour for hour in hours)


@pytest.fixture
def live(cli, saved, tmp_path):
    """Runs a command against a stand-in for an API server, which has these objects and this state."""
    authority = Authority("cluster")
    with Server(authority, tmp_path) as server:
        trust = base64.b64encode(authority.certificate.encode()).decode()
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server.url, "certificate-authority-data": trust}}],
            "users": [{"name": "test", "user": {"token": "test"}}],
        }
        flags = f"--kubeconfig={saved(config, 'kubeconfig')}", "--client-connection-qps=-1", "--output=json"

        def run(objects, state, *words):
            def answer(request):
                last = request.path.partition("?")[0].rpartition("/")[2]
                kind = next(
                    (kind for kind in KINDS if last.startswith(kind.lower()[:-1]) and len(last) - len(kind) in (1, 2)),
                    "",
                )
                items = [each for each in objects if each["kind"] == kind]
                fixed = {"version": {"gitVersion": "v1.34.0"}, "state": {"data": {"state.json": json.dumps(state)}}}
                return 200, fixed.get(
                    last, {"kind": f"{kind}List", "metadata": {"resourceVersion": "1"}, "items": items}
                )

            server.answer = answer
            return json.loads(cli(*words, *flags, "--state-configmap=default/state").stdout)

        yield run


def test_on_a_live_cluster_at_governs_ages_windows_and_back_offs(live, saved):
    # By the real clock, every pod is too old and every back-off has ended.
    apps = {"due": 86400, "young": 0, "waiting": 86400, "forgiven": 86400}  # their ages at NOW
    objects = [node("a"), node("b"), *(each for app in apps for each in replicas(app, "ab", age=apps[app]))]
    ends = {"waiting": NOW + 11 * 3600, "forgiven": NOW + 9 * 3600}
    backoff = {f"default/ReplicaSet/{app}": {"failures": 1, "until": until} for app, until in ends.items()}
    state, top = (
        {"version": 1, "backoff": backoff},
        {"pacing": {"windows": [{"schedule": "0 10 1 1 *", "duration": "1m"}]}},
    )
    file = saved(policy(top, PodLifeTime={"maxPodLifeTimeSeconds": 86400}), "policy.json")
    given, at = f"--policy-config-file={file}", "--at=2026-01-01T10:00:00Z"
    report = live(objects, state, "--dry-run", given, at)
    assert {row["pod"] for row in report["evictions"]} == {"due-0", "due-1", "forgiven-0", "forgiven-1"}
    assert {row["pod"]: row["code"] for row in report["skipped"]} == {"waiting-0": "Backoff", "waiting-1": "Backoff"}
    assert '"Backoff"' in json.dumps(live(objects, state, "explain", "waiting-0", given, at))
    found = live(objects, state, "diff", file, file, at)
    assert (found["unchanged"], found["new"]["heldPods"]) == (4, 2)
