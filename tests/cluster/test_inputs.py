"""What the real kubectl saves, and what the real API server takes for a CronJob's schedule."""

import subprocess

import pytest

from descheduler.decoding.saved import read_snapshot
from descheduler.model.schedule import Schedule
from tests.specs import taints


def test_kubectls_dumps_give_the_live_plan(drain, tool, tmp_path):
    def kubectl(name, *arguments):
        settings = (f"--kubeconfig={drain.plane.admin_config}", f"--cache-dir={tmp_path / 'cache'}")
        with open(tmp_path / name, "wb") as out:
            subprocess.run([tool("kubectl"), *settings, *arguments], stdout=out, check=True)
        return str(tmp_path / name)

    def moves(*flags):
        return [(each["pod"], each["expectedNodes"]) for each in drain.run(taints(), *flags).report["evictions"]]

    dump = ("cluster-info", "dump", f"--namespaces={drain.namespace}")
    stream, as_yaml = kubectl("stream", *dump), kubectl("yaml", *dump, "--output=yaml")
    kubectl("message", *dump, f"--output-directory={tmp_path / 'dump'}")
    listed = kubectl("list", "get", "nodes,pods,replicasets", "--all-namespaces", "--output=json")
    assert "==== START logs" in (tmp_path / "stream").read_text()

    live = moves("--dry-run")
    assert len(live) == 3
    for paths in ([stream], [as_yaml], [tmp_path / "dump", listed]):
        assert moves(*(f"--snapshot={path}" for path in paths)) == live
    assert drain.namespace in read_snapshot(stream).partial


SCHEDULES = """\
*/5 * * * *;@hourly;@HOURLY ;@reboot;@every 90m;@every 1.5h;@every 0;@every -5m;@every 10ms;@every 1d;@every;\
0 0 31 2 *;0 0 ? * MON-fri/2;+5 007 * * *;1,,2, * * * *;, * * * *;*-5 * * * *;*/100000 * * * *;5/ * * * *;*/0 * * * *;\
0 0 * * 7;0 0 L * *;0 0 * * 1#2;5-1 * * * *;1-2-3 * * * *;1/2/3 * * * *;0 0 0 * *;0 0 * jan-3 *;0 0 * * sunday;\
* * * *;0 * * * * *;٣ * * * *;1_0 * * * *"""


@pytest.mark.parametrize("text", SCHEDULES.split(";"))
def test_a_schedule_is_taken_exactly_if_a_cronjob_takes_it(plane, text):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "main"}]}
    job = {
        "metadata": {"name": "trial"},
        "spec": {"schedule": text, "jobTemplate": {"spec": {"template": {"spec": pod}}}},
    }
    answer = plane.call("POST", "/apis/batch/v1/namespaces/default/cronjobs?dryRun=All", job, may_fail=True)
    if answer["kind"] == "CronJob":
        assert Schedule(text).next_after(0) > 0
    else:
        assert "spec.schedule" in answer["message"]
        with pytest.raises(ValueError):
            Schedule(text)
