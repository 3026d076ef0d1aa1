"""Writes the plain manifests from the Helm chart. Run it with `make manifests`."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

HERE = Path(__file__).parent
CHART = HERE.parent / "charts/descheduler"
HEADER = "# Generated from charts/descheduler by `make manifests`.\n"


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def parts(helm: str, chart: Path) -> dict[str, str]:
    """The YAML of `cronjob`, of `job`, and of the `base` that either needs."""
    command = [helm, "template", "descheduler", str(chart), "--namespace", "kube-system"]
    objects: list[dict[str, Any]] = list(filter(None, yaml.safe_load_all(subprocess.check_output(command))))
    for item in objects:
        for label in ("helm.sh/chart", "app.kubernetes.io/managed-by"):
            del item["metadata"]["labels"][label]
    cron_job = next(item for item in objects if item["kind"] == "CronJob")
    job = cron_job | {"kind": "Job", "spec": cron_job["spec"]["jobTemplate"]["spec"]}
    groups = {"base": [item for item in objects if item is not cron_job], "cronjob": [cron_job], "job": [job]}
    return {name: yaml.dump_all(items, Dumper=_Dumper) for name, items in groups.items()}


def manifests(helm: str) -> dict[Path, str]:
    return {HERE / name / "manifests.yaml": HEADER + text for name, text in parts(helm, CHART).items()}


if __name__ == "__main__":
    for path, text in manifests(sys.argv[1]).items():
        path.write_text(text)
