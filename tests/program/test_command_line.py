"""The program as a process, without a cluster."""

import gzip
import json
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from descheduler.testing import node, pod, policy
from tests.program.terminal import on_terminal
from tests.specs import EVICT, taints

POLICY, CLUSTER = "--policy-config-file=examples/policy.yaml", "--snapshot=examples/cluster.json"
GO_FLAGS = """--v=3 -v 3 --v 3 -v=2 --dry-run=false --dry_run --disable-metrics
--descheduling-interval 0s --client-connection-qps -1
--client-connection-burst=5 --feature-gates=EvictionsInBackground=true,AllBeta=false --leader-elect=false
--leader-elect-lease-duration=1m30s --leader-elect-renew-deadline 1m --leader-elect-retry-period 2s
--leader-elect-resource-lock leases --leader-elect-resource-name x --leader-elect-resource-namespace y
--bind-address 127.0.0.1 --secure-port 0 --tls-min-version VersionTLS12 --cert-dir /x
--enable-http2 --disable-http2-serving=true
--http2-max-streams-per-connection 5 --permit-port-sharing --permit-address-sharing
--vmodule a=1 --log-flush-frequency 5s
--log-text-split-stream --log-json-split-stream --log-text-info-buffer-size 0 --log-json-info-buffer-size 0
--otel-service-name x --otel-sample-rate 0.5 --otel-trace-namespace x --otel-fallback-no-op-on-error
--client-connection-kubeconfig unused"""


def test_in_the_demo_all_four_strategies_act(cli):
    plan = json.loads(cli(POLICY, CLUSTER, "--output=json").stdout)
    assert (plan["kind"], plan["version"], plan["warnings"]) == ("Plan", 1, [])
    assert len({eviction["strategy"] for eviction in plan["evictions"]}) == 4
    assert plan["evictions"][0].keys() >= {
        "namespace",
        "pod",
        "node",
        "profile",
        "strategy",
        "reason",
        "expectedNodes",
        "wave",
    }
    assert plan["skipped"][0].keys() >= {"namespace", "pod", "node", "strategy", "code", "detail"}


def test_a_snapshot_can_come_from_standard_input(cli):
    piped = cli(POLICY, "--snapshot", "-", input=Path("examples/cluster.json").read_text())
    assert piped.stdout == cli(POLICY, CLUSTER).stdout and "\x1b" not in piped.stdout


def test_go_flags_are_accepted_and_the_idle_ones_named_once(cli):
    log = cli(POLICY, CLUSTER, *GO_FLAGS.split()).stderr
    assert log.count("--enable-http2") == 1
    assert re.search(
        r'"Evicted pod in dry run mode" pod="shop/search\S+" reason=".*" '
        r'strategy="\w+" node="node-a2" profile="default"',
        log,
    )
    assert re.search(r'"Number of evictions/requests" totalEvicted=[1-9]', log)


def test_json_logs(cli):
    entries = [json.loads(line) for line in cli(POLICY, CLUSTER, "-v=1", "--logging-format=json").stderr.splitlines()]
    assert next(e for e in entries if e["msg"] == "Evicted pod in dry run mode")["pod"]["namespace"] == "shop"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--policy-config-file is required"),
        ([POLICY, "--dryrun"], "did you mean --dry-run?"),
        ([POLICY, "--dry-run", "false"], "--flag=false"),
        ([POLICY, "--dry-run=maybe"], "neither true nor false"),
        ([POLICY, "--descheduling-interval=5"], "not a duration"),
        ([POLICY, "--schedule=@daily", "--descheduling-interval=1m"], "not both"),
        ([POLICY, "--leader-elect"], "needs --descheduling-interval"),
        ([POLICY, "--feature-gates=Nope=true"], "Nope"),
        ([POLICY, "--snapshot="], "is empty"),
        ([POLICY, "--snapshot=docs"], "the directory holds no"),
        ([POLICY, "--kubeconfig=missing"], "does not exist"),
        ([POLICY, "--kubeconfig=examples/policy.yaml"], "kubeconfig"),
        (["--policy-config-file=missing", CLUSTER], "cannot read the policy missing"),
        (["validat", "x"], "did you mean validate?"),
        (["explain", "shop/serch", CLUSTER], "there is no pod"),
        ([POLICY, CLUSTER, "-n", ""], "is empty"),
        ([POLICY, CLUSTER, "--kubernetes-version=latest"], "not a Kubernetes version"),
        (["diff", "-", "-", CLUSTER], "only one file can be standard input"),
        (["capacity", CLUSTER, "--node-size=large"], "not a size"),
    ],
)
def test_bad_input_gets_one_clear_message(cli, arguments, message):
    done = cli(*arguments, code=1)
    assert message in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


def test_a_broken_kubeconfig_is_not_quoted(cli, saved):
    done = cli(POLICY, "--kubeconfig", saved("users:\n- user: {token: very-secret-token\n", "config"), code=1)
    assert "not valid YAML" in done.stderr and "very-secret" not in done.stderr


def test_validate(cli, saved):
    legacy = saved("strategies: {RemoveDuplicates: {enabled: true}}\nnodeFit: true", "old.yaml")
    assert "line 2" in cli("validate", legacy).stderr
    cli("validate", legacy, "--strict", code=1)
    assert "name: strategy-RemoveDuplicates-profile" in cli("validate", legacy, "--output", "yaml").stdout


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [
        (["--version"], "kubernetes|numpy|structlog|jinja2"),
        (["validate", "policies/default.yaml"], "kubernetes|structlog|jinja2"),
    ],
)
def test_the_quick_commands_import_nothing_heavy(arguments, heavy):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "descheduler", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "descheduler.cli.flags" in done.stderr and not re.search(rf"\| +({heavy})", done.stderr)


def test_a_dry_run_imports_neither_the_executor_nor_the_rest_of_the_kubernetes_package():
    code = """
import sys
from descheduler.cli.main import main
main(["--dry-run", "--policy-config-file=examples/policy.yaml", "--snapshot=examples/cluster.json"])
import descheduler.kube.reader
unused = ("pydantic", "requests", "oauthlib", "websocket", "rich", "asyncio", "descheduler.execution.commands")
assert not [name for name in unused if name in sys.modules], [name for name in unused if name in sys.modules]

import asyncio, kubernetes, rich.console, structlog  # as a plugin may
assert kubernetes.client.ApiClient().sanitize_for_serialization(kubernetes.client.V1Pod(kind="Pod")) == {"kind": "Pod"}
assert kubernetes.config.kube_config.OAuth2Session and kubernetes.watch.Watch and kubernetes.utils.parse_quantity
asyncio.run(structlog.get_logger().awarning("from a coroutine"))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and "from a coroutine" in done.stderr, done.stderr


def aliases(levels):
    return "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(levels))


@pytest.mark.parametrize(
    ("flag", "make", "message"),
    [
        ("--policy-config-file", lambda: b"#" * (2 << 20), "larger than the limit of 1 MiB"),
        ("--policy-config-file", lambda: b"- " * 400_000, "nested more than"),
        ("--policy-config-file", lambda: aliases(40).encode(), "aliases expand"),
        ("--policy-config-file", lambda: b"a: &a [*a]", "no finished anchor"),
        ("--snapshot", lambda: b'{"items":[' + b'{"a":' * 500_000, "nested more than"),
        ("--snapshot", lambda: aliases(40).encode(), "aliases expand"),
        ("--snapshot", lambda: gzip.compress(b" " * (1 << 24)) * 200, "unpacks to more than"),
        ("--snapshot", lambda: gzip.compress(b'{"items":[{"a":"' + b"ab" * (1 << 25), 1), "one object is larger"),
        ("--snapshot", lambda: gzip.compress(b"a:\n" + b"- []\n" * (1 << 23), 1), "one object is larger"),
    ],
)
def test_input_past_the_limits_is_refused_under_a_memory_cap(cli, tmp_path, flag, make, message):
    (tmp_path / "bomb").write_bytes(make())
    done = cli(
        POLICY if flag == "--snapshot" else CLUSTER,
        flag,
        tmp_path / "bomb",
        code=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (256 << 20,) * 2),
    )
    assert message in done.stderr


def test_on_a_terminal_tables_fit_names_stay_whole_and_text_stays_text(saved):
    name = "a-very-long-workload-name-" * 2 + "x"
    objects = [node("a", taints=["evil\x1b[2J"]), node("b"), pod(name, "a")]
    command = [
        sys.executable,
        "-m",
        "descheduler",
        "--policy-config-file",
        saved(taints(), "policy.json"),
        "--snapshot",
        saved(objects),
    ]
    coloured, plain = on_terminal(command), on_terminal(command, NO_COLOR="1")
    assert "\x1b[1mPlan" in coloured and "planning..." in coloured and "\x1b[2J" not in coloured
    text = plain.rpartition("\x1b[K")[2]
    assert "\x1b" not in text and f"default/{name}" in text and max(map(len, text.splitlines())) <= 80


def test_a_pod_that_two_strategies_ask_for_is_counted_once(cli, saved):
    rules = policy(RemovePodsViolatingNodeTaints={}, PodLifeTime={"maxPodLifeTimeSeconds": 1})
    cluster = [node("a", taints=["old"]), node("b"), pod("bare", "a", owner=None)]
    table = cli(f"--policy-config-file={saved(rules, 'policy.json')}", f"--snapshot={saved(cluster)}").stdout
    assert table.startswith("Plan: nothing to evict; 1 held back.")
    assert re.search(r"default/Pod/bare +Protected +bare\s+RemovePodsViolatingNodeTaints, PodLifeTime", table)


def test_a_namespace_narrows_what_is_evicted_and_what_is_reported(cli, saved):
    pods = [pod(name, "a", namespace=name, annotations={EVICT: "true"}) for name in ("shop", "pay")]
    cluster = saved([node("a", taints=["old"]), node("b"), *pods])
    rules = saved(taints(), "policy.json")
    plan = json.loads(cli("-nshop", "-ojson", "--policy-config-file", rules, "--snapshot", cluster).stdout)
    assert ([row["pod"] for row in plan["evictions"]], plan["skipped"]) == (["shop"], [])


def test_several_snapshots_are_one_cluster(cli, saved):
    nodes, pods = saved([node("a", taints=["old"]), node("b")], "nodes.json"), saved([pod("web", "a")], "pods.json")
    rules = saved(taints(), "policy.json")
    assert "default/web" in cli("--policy-config-file", rules, "--snapshot", nodes, "--snapshot", pods).stdout


def test_bash_completes_commands_flags_and_their_values(cli):
    script = cli("completion", "bash").stdout

    def offered(line):
        words = f"COMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}"
        asking = f'{script}\n{words}; _shtab_descheduler; echo "${{COMPREPLY[@]}}"'
        return subprocess.run(["bash", "-c", asking], capture_output=True, text=True, check=True).stdout.split()

    assert offered("descheduler adv") == ["advise"]
    assert offered("descheduler --dry") == ["--dry-run"]
    assert offered("descheduler advise --output p") == ["policy"]
