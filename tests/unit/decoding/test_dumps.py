"""Snapshots in several parts: cluster-info dumps, directories, and objects that are there twice."""

import copy
import gzip
import io
import json
import os
import tracemalloc

import pytest
import yaml

from descheduler.decoding.saved import SnapshotWriter, read_snapshot
from descheduler.decoding.streams import chunks_of, objects_of, text_of, unpacked
from descheduler.errors import InputError
from descheduler.testing import node, pod
from tests.specs import thing
from tests.unit.decoding.samples import LIST, NODES, OBJECTS, PODS, TYPED, load, planned, typed

LOG = """\
==== START logs for container main of pod default/db ====
{"kind": "Pod", "metadata": {"name": "from-a-log"}}
==== END logs for container side of pod default/db ====
- waiting [ 50% "and no end of line==== END logs for container main of pod default/db ====
"""


def moves(snapshot):
    plan = planned(snapshot)
    return [(each.pod.name, each.expected) for each in plan.evictions], [skip.pod.name for skip in plan.skipped]


CLEAN = ([("wéb", ("b",))], ["db"])


def dump(printed=lambda each: json.dumps(each, indent=4) + "\n"):
    nodes, pods, budgets = map(printed, TYPED)
    return nodes + printed(typed("Event", [{"message": LOG}])) + pods + LOG + LOG + budgets


@pytest.fixture
def files(tmp_path):
    def write(**contents):
        for name, objects in contents.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(objects))
        return [str(tmp_path / f"{name}.json") for name in contents]

    return write


def versioned(original, version, **spec):
    changed = copy.deepcopy(original)
    changed["metadata"]["resourceVersion"] = version
    changed["spec"].update(spec)
    return changed


@pytest.mark.parametrize(
    "data",
    [
        dump().encode(),
        dump().replace("\n", "\r\n").encode("utf-16"),
        dump().encode().replace(b"\n- waiting", b"\n\xff\x00\x1b[31m"),
        (dump() + LOG + "Cluster info dumped to standard output\n").encode(),
        dump(lambda each: "---\n" + yaml.safe_dump(each)).encode(),
    ],
    ids=["JSON", "PowerShell", "binary log", "older kubectl", "YAML"],
)
def test_a_cluster_info_dump_gives_the_plan_of_its_objects(data):
    snapshot = load(data)
    assert moves(snapshot) == moves(load(json.dumps(LIST))) == CLEAN
    assert len(snapshot.pods) == len(PODS)


@pytest.mark.parametrize("size", [1, 7, 64, 1000])
def test_a_dump_reads_alike_in_pieces_of_any_size(size):
    class Trickle(io.BytesIO):
        def read(self, _):
            return super().read(size)

    data = dump().encode("utf-16")
    texts = (text_of(unpacked(chunks_of(file))) for file in (Trickle(data), io.BytesIO(data)))
    pieces, whole = (list(map(json.loads, objects_of(text))) for text in texts)
    assert pieces == whole and len(whole) == len(OBJECTS) + 1 + 4


def test_a_dump_that_ends_in_a_log_is_cut_off():
    with pytest.raises(InputError, match="cut off in the logs of 'container main of pod default/db'"):
        load(dump().partition("\n- waiting")[0])


def test_a_large_utf16_dump_streams(tmp_path):
    with open(tmp_path / "dump", "w", encoding="utf-16") as file:
        file.write(dump().replace("\n- waiting", "\na line of a log" * 500_000))
    tracemalloc.start()
    snapshot = read_snapshot(file.name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert moves(snapshot) == CLEAN
    assert peak < os.path.getsize(file.name) / 5


def test_a_directory_is_read_whole_and_says_what_it_leaves_out(tmp_path):
    (tmp_path / "default/db").mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/junk.json").write_text("{")
    (tmp_path / "nodes.json.gz").write_bytes(gzip.compress(json.dumps(TYPED[0]).encode()))
    (tmp_path / "default/pods.json").write_text(json.dumps(TYPED[1]))
    (tmp_path / "default/events.json").write_text(json.dumps(typed("Event", [])))
    (tmp_path / "default/budgets.yaml").write_text(yaml.safe_dump(TYPED[2]))
    (tmp_path / "default/db/logs.txt").write_text(LOG)
    snapshot = read_snapshot(str(tmp_path))
    assert (moves(snapshot), snapshot.warnings) == (CLEAN, [])
    (tmp_path / "more.txt").write_text("{}")
    assert "more.txt" in read_snapshot(str(tmp_path)).warnings[0]
    with pytest.raises(InputError, match="directory holds no"):
        read_snapshot(str(tmp_path / "default/db"))


def test_several_files_are_one_snapshot_and_an_empty_one_is_named(files, tmp_path):
    paths = files(nodes=NODES, rest=OBJECTS[len(NODES) :])
    assert moves(read_snapshot(*paths)) == moves(read_snapshot(*reversed(paths))) == CLEAN
    (tmp_path / "failed.json").touch()
    with pytest.raises(InputError, match=r"failed\.json: it holds no Kubernetes objects"):
        read_snapshot(*paths, str(tmp_path / "failed.json"))


def test_the_same_object_twice_is_one_object_in_whatever_form(files):
    service = thing("Service", "db", spec={"selector": {"app": "db", "tier": "data"}})
    objects = [*OBJECTS, service]
    touched = [versioned(each, "9") for each in json.loads(json.dumps(objects, sort_keys=True))]
    twice = read_snapshot(*files(listed=objects, typed={"kind": "List", "items": TYPED}, touched=touched))
    assert (moves(twice), twice.warnings) == (CLEAN, [])
    assert (len(twice.pods), len(twice.services["default"])) == (2, 1)


@pytest.mark.parametrize("order", [("9", "10", "2"), ("10", "9", "2"), ("2", "9", "10")], ids="-".join)
def test_of_several_versions_the_newest_counts(files, order):
    homes = {"2": "a", "9": "a", "10": "b"}
    versions = {f"v{each}": [versioned(pod("web", "a"), each, nodeName=homes[each])] for each in order}
    snapshot = read_snapshot(*files(nodes=NODES, **versions))
    assert [(each.name, each.node) for each in snapshot.pods] == [("web", "b")]
    (warning,) = snapshot.warnings
    assert "Pod default/web in several versions" in warning


@pytest.mark.parametrize("versions", [("", ""), ("5", "5"), ("5", "")])
def test_two_versions_that_cannot_be_ordered_are_refused(files, versions):
    first, second = versioned(node("a"), versions[0]), versioned(node("a"), versions[1], unschedulable=True)
    with pytest.raises(InputError, match=r"second\.json: item 1, Node a: it is there in two versions"):
        read_snapshot(*files(first=[first], second=[second]))


def test_a_pipe_cannot_be_read_again_for_a_newer_version():
    reading, writing = os.pipe()
    os.write(writing, json.dumps([versioned(NODES[1], "1"), versioned(NODES[1], "2", unschedulable=True)]).encode())
    os.close(writing)
    with open(reading), pytest.raises(InputError, match=r"Node b is there in two versions.*in place of a pipe"):
        read_snapshot(f"/dev/fd/{reading}")


def test_custom_resources_that_borrow_a_kinds_name_are_passed_over(files):
    disks = {"metadata": {"name": "b", "namespace": "storage"}, "spec": {"disks": {}}}
    custom = {"apiVersion": "longhorn.io/v1beta2"}
    paths = files(
        cluster=[*OBJECTS, disks | custom | {"kind": "Node"}],
        listed=typed("Node", [disks]) | custom,
        single=disks | custom | {"kind": "Node"},
    )
    assert moves(read_snapshot(*paths)) == CLEAN


def namespace(name, **metadata):
    return {"kind": "Namespace", "metadata": {"name": name, **metadata}}


def test_files_of_two_clusters_are_refused(files):
    one, other = ([namespace("kube-system", uid=uid, resourceVersion=uid)] for uid in "12")
    with pytest.raises(InputError, match="different clusters"):
        read_snapshot(*files(one=one, other=other))


def pods_in(*namespaces):
    return [pod("web", "a", namespace=name) for name in namespaces]


def dumped(*namespaces, empty=0):
    return [typed("Pod", [each]) for each in pods_in(*namespaces)] + [typed("Pod", [])] * empty


RUNNING_ELSEWHERE = {"kind": "ReplicaSet", "metadata": {"name": "x", "namespace": "pay"}, "spec": {"replicas": 1}}


@pytest.mark.parametrize(
    ("documents", "reason"),
    [
        ([], "no pods"),
        (pods_in("shop"), "only the namespace shop"),
        (pods_in("shop", "db"), "only the namespaces db, shop"),
        (dumped("kube-system", "default"), "only the namespaces default, kube-system"),
        (dumped("kube-system", "shop", "db"), "only the namespaces db, kube-system, shop"),
        ([*pods_in("kube-system", "shop", "db"), RUNNING_ELSEWHERE], "workloads but no pods of the namespace pay"),
        ([*pods_in("shop"), namespace("shop"), namespace("pay")], "no pods of the namespace pay"),
        (pods_in("kube-system", "shop", "db"), None),
        (pods_in("openshift-dns", "shop"), None),
        (dumped("kube-system", "default", empty=2), None),
        ([*pods_in("shop"), namespace("shop"), namespace("kube-public")], None),
        ([*pods_in("kube-system", "shop", "db"), *map(namespace, ("kube-system", "shop", "db", "unused"))], None),
        ([{"kind": "Snapshot", "items": pods_in("shop")}], None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_dump_that_lacks_namespaces_is_known_as_partial(documents, reason):
    partial = load("\n".join(map(json.dumps, [*NODES, *documents]))).partial
    assert reason in partial if reason else partial == ""


def test_a_snapshot_records_the_clusters_version():
    writer, out = SnapshotWriter(), io.BytesIO()
    writer.snapshot.version = "v1.36.3-eks-1a2b3c"
    writer.snapshot.kinds.add("Node")
    writer.write(out)
    assert load(out.getvalue()).version == "v1.36.3-eks-1a2b3c"
    assert read_snapshot("tests/data/snapshot-v1.json").version == ""
