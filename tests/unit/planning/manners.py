"""Short ways to vary a workload, and to read how its pods move."""

from tests.specs import (
    thing,
)


def manners(report):
    return {row.pod: "surge" if row.surge else "downtime" if row.downtime else "spare" for row in report.evictions}


def changed(objects, kind, **spec):
    return [item | {"spec": item["spec"] | spec} if item["kind"] == kind else item for item in objects]


def quota(hard, used, **spec):
    return thing("ResourceQuota", "tight", spec={"hard": hard, **spec}, status={"hard": hard, "used": used})
