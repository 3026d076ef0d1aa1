"""Each write of a surge and of its undo, and its near misses, sent to the real API server as the chart's account."""

import json

import pytest

from tests.cluster.charts import answer_to

pytest_plugins = ["tests.cluster.charts"]
HASH, SURGE = "pod-template-hash", "descheduler.alpha.kubernetes.io/surge"
KARPENTER, AUTOSCALER = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/daemonset-pod"
KEEPER = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "d"}
IN_CONTROL = KEEPER | {"controller": True}
REPLICA_SET = IN_CONTROL | {"kind": "ReplicaSet", "name": "web-abc", "uid": "r", "blockOwnerDeletion": True}
BYSTANDER = {"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": "c"}
LONG = "a" * 253
CUT = f"{LONG[:249]}-abc"


def mark(**changes):
    fields = {"hash": "abc", "replicaSet": "web-abc", "replicaSetUid": "r", "deployment": "web", "deploymentUid": "d"}
    return json.dumps(fields | {"podUid": "OWN-UID", "since": 1} | changes, separators=(",", ":"))


def state(label, note, *owners):
    annotations = {SURGE: note, KARPENTER: None, AUTOSCALER: None}
    return {"labels": {HASH: label}, "annotations": annotations, "ownerReferences": list(owners) or None}


def handed_to(deployment, replica_set):
    before = state("abc", None, REPLICA_SET | {"name": replica_set})
    return before, state("abc", mark(deployment=deployment, replicaSet=replica_set), IN_CONTROL | {"name": deployment})


MARK = mark()
EARLIER_MARK = MARK.replace('"podUid":"OWN-UID",', "")
OWNED, RELEASED = state("abc", None, REPLICA_SET), state("abc", MARK, IN_CONTROL)
UNLABELLED = state(None, MARK, IN_CONTROL)  # as 0.1.0 released a pod
NOT_BLOCKING = {key: value for key, value in REPLICA_SET.items() if key != "blockOwnerDeletion"}


def noted(before, key, value, *, in_mark=True):
    note = mark(annotations={key: value}) if in_mark and before["annotations"][SURGE] else before["annotations"][SURGE]
    return before | {"annotations": before["annotations"] | {SURGE: note, key: value}}


ALLOWED = {
    "release and hide from Karpenter": (OWNED, noted(RELEASED, KARPENTER, "90s")),
    "release and hide from cluster-autoscaler": (OWNED, noted(RELEASED, AUTOSCALER, "true")),
    "undo and show to Karpenter": (noted(RELEASED, KARPENTER, "90s"), OWNED),
    "undo and show to cluster-autoscaler": (noted(RELEASED, AUTOSCALER, "true"), OWNED),
    "release": (OWNED, RELEASED),
    "release over a reference": (state("abc", None, KEEPER, REPLICA_SET), RELEASED),
    "release over a stale mark": (state("abc", mark(hash="old", podUid="other"), REPLICA_SET), RELEASED),
    "release beside another owner": (
        state("abc", None, REPLICA_SET, BYSTANDER),
        state("abc", MARK, BYSTANDER, IN_CONTROL),
    ),
    "release with a cut name": handed_to(LONG, CUT),
    "release with a name that just fits": handed_to(LONG[:249], CUT),
    "undo": (RELEASED, OWNED),
    "undo without blocking": (RELEASED, state("abc", None, NOT_BLOCKING)),
    "undo beside another owner": (
        state("abc", MARK, IN_CONTROL, BYSTANDER),
        state("abc", None, BYSTANDER, REPLICA_SET),
    ),
    "unmark a pod that someone has given back": (state("abc", MARK, REPLICA_SET), OWNED),
    "undo a release by 0.1.0": (UNLABELLED, OWNED),
    "undo one with no controller": (state(None, EARLIER_MARK, KEEPER), OWNED),
    "undo one that 0.1.0 has offered back": (state("abc", MARK, KEEPER), OWNED),
    "unmark one that was adopted": (state("abc", MARK, KEEPER, REPLICA_SET), OWNED),
}
REFUSED = {
    "hide alone": (OWNED, noted(OWNED, AUTOSCALER, "true")),
    "release and hide for ever": (OWNED, noted(RELEASED, KARPENTER, "true")),
    "release and hide without saying so": (OWNED, noted(RELEASED, KARPENTER, "90s", in_mark=False)),
    "release over its owner's annotation": (noted(OWNED, KARPENTER, "1h"), noted(RELEASED, KARPENTER, "90s")),
    "undo and drop its owner's annotation": (noted(RELEASED, KARPENTER, "90s", in_mark=False), OWNED),
    "release and remove the hash": (OWNED, UNLABELLED),
    "release with no mark": (OWNED, state("abc", None, IN_CONTROL)),
    "release to nobody": (OWNED, state("abc", MARK)),
    "release to no controller": (OWNED, state("abc", MARK, KEEPER)),
    "release by adding a reference": (OWNED, state("abc", MARK, REPLICA_SET, KEEPER)),
    "release with a second owner": (OWNED, state("abc", MARK, IN_CONTROL, KEEPER | {"uid": "x"})),
    "release and drop another owner": (state("abc", None, REPLICA_SET, BYSTANDER), RELEASED),
    "release a bare pod": (state("abc", None), RELEASED),
    "release a pod with no hash": (state(None, None, REPLICA_SET), UNLABELLED),
    "release and add a hash": (state(None, None, REPLICA_SET), RELEASED),
    "release to another Deployment": handed_to("db", "web-abc"),
    "release to a prefix": handed_to("web", "web-api-abc"),
    "release to a prefix of a cut name": handed_to(LONG[:248], CUT),
    "release to a longer name": handed_to("web-api", "web-abc"),
    **{
        f"release with another {key} in the mark": (OWNED, state("abc", mark(**{key: "other"}), IN_CONTROL))
        for key in ("hash", "replicaSet", "replicaSetUid", "deployment", "deploymentUid", "podUid")
    },
    **{
        f"release to {change}": (OWNED, state("abc", MARK, IN_CONTROL | change))
        for change in ({"blockOwnerDeletion": True}, {"kind": "StatefulSet"}, {"apiVersion": "example.test/v1"})
    },
    **{
        f"release from {change}": (state("abc", None, REPLICA_SET | change), RELEASED)
        for change in ({"controller": False}, {"kind": "StatefulSet"}, {"apiVersion": "example.test/v1"})
    },
    **{
        f"undo to {change}": (RELEASED, state("abc", None, REPLICA_SET | change))
        for change in ({"controller": False}, {"kind": "StatefulSet"}, {"uid": "x"}, {"name": "other"})
    },
    "mark alone": (OWNED, state("abc", MARK, REPLICA_SET)),
    "remove the hash alone": (OWNED, state(None, None, REPLICA_SET)),
    "remove a released pod's hash": (RELEASED, UNLABELLED),
    "add a reference alone": (OWNED, state("abc", None, REPLICA_SET, KEEPER)),
    "give away a bare pod with a copied mark": (state("abc", MARK), OWNED),
    "rewrite the mark": (RELEASED, state("abc", mark(since=2), IN_CONTROL)),
    "change the reference": (RELEASED, state("abc", MARK, IN_CONTROL | {"uid": "x"})),
    "unmark a released pod": (RELEASED, state("abc", None, IN_CONTROL)),
    "orphan a released pod": (RELEASED, state("abc", None)),
    "leave a released pod with no controller": (RELEASED, state("abc", MARK, KEEPER)),
    "undo with another hash": (UNLABELLED, state("other", None, REPLICA_SET)),
    "undo over another hash": (state("other", MARK, IN_CONTROL), OWNED),
    "undo with no hash": (UNLABELLED, state(None, None, REPLICA_SET)),
    "undo and keep the mark": (RELEASED, state("abc", MARK, REPLICA_SET)),
    "undo and drop another owner": (state("abc", MARK, IN_CONTROL, BYSTANDER), OWNED),
    "undo from another controller": (state("abc", MARK, KEEPER, BYSTANDER | {"controller": True}), OWNED),
    "drop a reference that no mark names": (state("abc", None, REPLICA_SET, KEEPER), OWNED),
}


@pytest.fixture
def attempt(stage):
    """One running pod is put into each state by an administrator, and patched by the account in a dry run."""
    stage.nodes("a")
    stage.app("web", ["a"], kind=None)
    path, uid = f"{stage.core}/pods/web-0", stage.pods()[0]["metadata"]["uid"]

    def patch(metadata):
        return json.loads(json.dumps({"metadata": metadata}).replace("OWN-UID", uid))

    def run(account, before, after):
        stage.plane.call("PATCH", path, patch(before))
        return answer_to(stage.plane, account, f"{path}?dryRun=All", patch(after))

    return run


def test_the_account_can_surge_and_undo_and_nothing_near_it(stage, attempt, current_account):
    for answer, cases in (("allowed", ALLOWED), ("refused", REFUSED)):
        assert {name: attempt(current_account, *case) for name, case in cases.items()} == dict.fromkeys(cases, answer)
    for before in (OWNED, RELEASED, UNLABELLED, state("abc", "{", IN_CONTROL)):
        assert attempt(current_account, before, before) == "allowed"
        no_change = {"spec": {"schedulingGates": None}}
        assert answer_to(stage.plane, current_account, f"{stage.core}/pods/web-0?dryRun=All", no_change) == "allowed"
