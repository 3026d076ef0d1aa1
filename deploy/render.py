"""Writes the plain manifests from the Helm chart. Run it with `make manifests`."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

HERE = Path(__file__).parent
HEADER = "# Generated from charts/descheduler by `make manifests`.\n"


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def manifests(helm: str) -> dict[Path, str]:
    command = [helm, "template", "descheduler", str(HERE.parent / "charts/descheduler"), "--namespace", "kube-system"]
    objects: list[dict[str, Any]] = list(filter(None, yaml.safe_load_all(subprocess.check_output(command))))
    for item in objects:
        for label in ("helm.sh/chart", "app.kubernetes.io/managed-by"):
            del item["metadata"]["labels"][label]
    cron_job = next(item for item in objects if item["kind"] == "CronJob")
    job = cron_job | {"kind": "Job", "spec": cron_job["spec"]["jobTemplate"]["spec"]}
    files = {"base": [item for item in objects if item is not cron_job], "cronjob": [cron_job], "job": [job]}
    return {
        HERE / name / "manifests.yaml": HEADER + yaml.dump_all(items, Dumper=_Dumper) for name, items in files.items()
    }


if __name__ == "__main__":
    for path, text in manifests(sys.argv[1]).items():
        path.write_text(text)
