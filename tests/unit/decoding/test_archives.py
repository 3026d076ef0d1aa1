"""Support bundles, Insights archives and directories with unrelated files, packed and unpacked."""

import gzip
import io
import json
import os
import tarfile

import pytest

from descheduler.decoding import members, streams
from descheduler.decoding.saved import read_snapshot
from descheduler.errors import InputError
from descheduler.testing import budget, pod
from tests.specs import thing
from tests.unit.decoding.samples import LIST, NODES, PODS, load, planned, typed

R = "bundle-1/cluster-resources/"
BUDGETS = R + "pod-disruption-budgets/default.json"
BUNDLE = {
    "bundle-1/version.yaml": b"apiVersion: troubleshoot.sh/v1beta2\nkind: SupportBundle\n",
    "bundle-1/cluster-info/cluster_version.json": {"string": "v1.33.2"},
    R + "nodes.json": typed("Node", NODES),
    R + "namespaces.json": typed("Namespace", [thing("Namespace", name) for name in ("default", "kube-system")]),
    R + "pods/default.json": typed("Pod", PODS),
    R + "pods/kube-system.json": typed("Pod", [pod("dns", "b", namespace="kube-system")]),
    BUDGETS: typed("PodDisruptionBudget", [budget("db", 0)]),
    R + "pod-disruption-budgets/kube-system.json": typed("PodDisruptionBudget", []),
    # The five unrelated files.
    "bundle-1/analysis.json": [{"involvedObject": {"kind": "Pod"}}],
    "bundle-1/host-collectors/manifests/etcd.yaml": pod("a-manifest", "a"),
    R + "groups.json": [{"name": "apps"}],
    R + "events/default.json": b"{",
    R + "pods/logs/default/db/main.log": b"hello",
}


def kindless(made):
    return {key: value for key, value in made.items() if key not in ("kind", "apiVersion")}


INSIGHTS = {
    "config/id": b"1234",
    "config/alerts.json": [{"labels": {}}],
    **{f"config/node/{each['metadata']['name']}.json": kindless(each) for each in NODES},
    "config/pod/default/web.json": kindless(PODS[0]),
    "conditional/namespaces/default/pods/db/db.json": kindless(PODS[1]),
    "config/pdbs/default/db.json": budget("db", 0),
    "namespaces/default/pods/vm/virt-launcher.json": b'{"msg": 1}\nnot JSON',
}


def encoded(content):
    return content if isinstance(content, bytes) else json.dumps(content).encode()


def tar_of(files, *links):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(encoded(content))
            tar.addfile(info, io.BytesIO(encoded(content)))
        for name in links:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = tarfile.SYMTYPE, "elsewhere.json"
            tar.addfile(info)
    return out.getvalue()


@pytest.fixture(params=["directory", "tar.gz"])
def read(request, tmp_path_factory):
    def read(files):
        files = {name: content for name, content in files.items() if content is not None}
        if request.param == "tar.gz":
            return load(gzip.compress(tar_of(files)))
        top = tmp_path_factory.mktemp("saved")
        for name, content in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(encoded(content))
        return read_snapshot(str(top))

    return read


def evicted(snapshot):
    """Of the two pods on the tainted node, a budget keeps db."""
    return [each.pod.name for each in planned(snapshot).evictions]


def test_a_bundle_is_read_and_its_unrelated_files_are_counted(read):
    snapshot = read(BUNDLE)
    assert (evicted(snapshot), len(snapshot.pods), snapshot.version, snapshot.partial) == (["wéb"], 3, "v1.33.2", "")
    (warning,) = snapshot.warnings
    assert warning.startswith("skipped 5 unrelated file(s)")


def test_an_old_bundle_has_bare_lists_without_kinds(read):
    old = {R + "nodes.json": list(map(kindless, NODES)), R + "pods/default.json": list(map(kindless, PODS))}
    assert evicted(read(BUNDLE | old | {R + "pod-disruption-budgets/kube-system.json": b"null"})) == ["wéb"]


def test_a_file_that_was_added_to_a_bundle_is_read(read):
    files = {name: content for name, content in BUNDLE.items() if "budgets" not in name}
    assert "PodDisruptionBudget" not in read(files).kinds
    assert evicted(read(files | {"bundle-1/more.json": budget("db", 0)})) == ["wéb"]


def test_an_insights_archive_is_read_and_is_partial(read):
    snapshot = read(INSIGHTS)
    assert (evicted(snapshot), len(snapshot.pods)) == (["wéb"], 2)
    assert "only unhealthy pods" in snapshot.partial
    assert any("is partial" in warning for warning in planned(snapshot).warnings)


@pytest.mark.parametrize(
    "damage",
    [b"", b'{"items": [{"metad', b"oops", {"error": "x"}, {"kind": "Status"}, b"[" * 300 + b"]" * 300],
    ids=["empty", "cut off", "text", "no object", "another kind", "too deep"],
)
def test_a_damaged_file_of_a_kind_that_is_read_is_refused_by_name(read, damage):
    places = [(BUNDLE, R + "nodes.json"), (BUNDLE, R + "pods/default.json"), (BUNDLE, BUDGETS)]
    for files, name in [*places, (INSIGHTS, "config/pod/default/web.json")]:
        with pytest.raises(InputError, match=name):
            read(files | {name: damage})


def test_a_bundle_without_the_pods_of_a_namespace_is_partial(read):
    assert "the namespace kube-system" in read(BUNDLE | {R + "pods/kube-system.json": None}).partial
    assert "could not list all pods" in read(BUNDLE | {R + "pods-errors.json": {"team": "forbidden"}}).partial
    chosen = BUNDLE[R + "namespaces.json"]["items"]
    assert "kube-public" in read(BUNDLE | {R + "namespaces.json": chosen}).partial
    assert read(BUNDLE | {R + "pods-errors.json": b"null"}).partial == ""


@pytest.mark.parametrize("errors", [None, {"default": "forbidden"}, b"{"])
def test_nothing_is_evicted_where_a_bundle_lacks_the_budgets(read, errors):
    snapshot = read(BUNDLE | {BUDGETS: None, R + "pod-disruption-budgets-errors.json": errors})
    assert (evicted(snapshot), snapshot.doubted_namespaces) == ([], {"default"})
    assert "budgets of the namespace default are unknown" in snapshot.warnings[-1]


def test_a_kind_that_the_collector_could_not_list_is_unknown(read):
    services = {R + "services/default.json": typed("Service", [])}
    assert "Service" in read(BUNDLE | services).kinds
    snapshot = read(BUNDLE | services | {R + "services-errors.json": {"team": "forbidden"}, R + "pvs.json": b""})
    assert not {"Service", "PersistentVolume"} & snapshot.kinds
    assert "all Service objects (team: forbidden)" in snapshot.warnings[-1]


def test_unrelated_files_beside_kubectls_output_are_counted(read):
    others = {"package.json": {"name": "x"}, "Chart.yaml": b"apiVersion: v2\nname: x\n", "t.yaml": b"a: {{ b }}\n"}
    snapshot = read({"all.json": LIST} | others)
    assert evicted(snapshot) == ["wéb"]
    assert [warning[:19] for warning in snapshot.warnings] == ["skipped 2 unrelated", "skipped 1 file(s) t"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.json", b""),
        ("x.json", encoded(LIST)[:60]),
        ("x.json", encoded(LIST)[:60].decode().encode("utf-16")),
        ("x.json", kindless(PODS[0])),
        ("x.json", bytes(100)),
        ("x.json.gz", gzip.compress(encoded(LIST))[:15]),
        ("x.yaml", b"Error from server (Forbidden): no"),
        ("x.yaml", b"a: b\n---\n" + b"# far away\n" * 30_000 + b"kind: PodDisruptionBudget\n"),
        ("team-pdbs.json", b"{"),
        ("pods/team.json", b"oops"),
    ],
    ids=lambda _: "",
)
def test_a_file_that_may_have_held_objects_is_never_skipped(read, name, content):
    with pytest.raises(InputError, match=name):
        read({"all.json": LIST, name: content})


def test_an_archive_that_is_cut_off_or_has_a_bad_header_is_refused():
    whole = tar_of(BUNDLE)
    header = whole.index(BUDGETS.encode())
    packed = gzip.compress(whole)
    for data in (
        whole[:header],
        whole[: header + 600],
        whole[:header] + b"X" + whole[header + 1 :],
        whole[:header] + bytes(512) + whole[header + 512 :],
        packed[:-20],
        packed[:-8] + bytes(8),
    ):
        with pytest.raises(InputError, match="damaged or cut off"):
            load(data)
    assert evicted(load(whole)) == ["wéb"]


def test_links_are_not_followed():
    assert "leaves out" in load(tar_of({"all.json": LIST}, "more.json")).warnings[0]
    with pytest.raises(InputError, match=r"team\.json: it is a link"):
        load(tar_of(BUNDLE, R + "pods/team.json"))


def test_an_archive_keeps_to_the_limits(monkeypatch):
    with pytest.raises(InputError, match="header is larger than 64 KiB"):
        load(tar_of(BUNDLE | {"n" * 70_000: b""}))
    with pytest.raises(InputError, match="name is longer"):
        load(tar_of(BUNDLE | {"n/" * 3000 + "n": b""}))
    monkeypatch.setattr(streams, "MAX_UNPACKED_BYTES", 100_000)
    padded = gzip.compress(encoded(typed("Event", [])) + b" " * 60_000)
    assert evicted(load(tar_of({"all.json": LIST, "a.json.gz": padded}))) == ["wéb"]
    for more in ({"a.json.gz": padded, "b.json.gz": padded}, {"big.log": bytes(200_000)}):
        with pytest.raises(InputError, match="unpacks to more than"):
            load(gzip.compress(tar_of({"all.json": LIST} | more)))
    monkeypatch.setattr(members, "MAX_MEMBERS", 3)
    with pytest.raises(InputError, match="more than 3 files"):
        load(tar_of(BUNDLE))


def test_an_archive_may_come_through_a_pipe():
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(gzip.compress(tar_of(BUNDLE)))
    with open(reading, "rb"):
        assert evicted(read_snapshot(f"/dev/fd/{reading}")) == ["wéb"]
