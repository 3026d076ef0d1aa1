"""The objects that operators make, in the shapes that their sources show."""

from descheduler.testing import ago, budget, deployment, pod, replicas
from tests.specs import HOST, mounts, service_for, thing, volume

LWS = "leaderworkerset.sigs.k8s.io/"


def owned(made, kind, name, group="example.test", **reference):
    version = f"{group}/v1" if group else "v1"
    owner = {"apiVersion": version, "kind": kind, "name": name, "uid": f"default-{name}", "controller": True}
    made["metadata"]["ownerReferences"] = [owner | reference]
    return made


def selecting(made, **labels):
    """A budget or a Service, with other labels to select."""
    made["spec"]["selector"] = labels if made["kind"] == "Service" else {"matchLabels": labels}
    return made


def floor(name, healthy, needed, **labels):
    made = selecting(budget(name, healthy - needed, healthy), **labels)
    made["spec"] = {"selector": made["spec"]["selector"], "minAvailable": needed}
    return made


def stateful(name, on, owner=None, **more):
    """`owner` is the name of the custom resource over it."""
    spec = {"replicas": len(on), "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": name}}}
    spec["template"] = {"spec": pod(name, None, 100, **more)["spec"]}
    top = thing("StatefulSet", name, metadata={"uid": f"default-{name}"}, spec=spec)
    return [owned(top, "Store", owner) if owner else top, *replicas(name, on, 100, owner="StatefulSet", **more)]


def unready(made, seconds, **container):
    """An old pod that has not been Ready for that long."""
    made["status"]["conditions"] = [{"type": "Ready", "status": "False", "lastTransitionTime": ago(seconds)}]
    made["status"]["containerStatuses"] = [{"name": "main", **container}] if container else []
    return made


def daemons(name, on, owner, group="example.test", *, pinned=False):
    """A Deployment for each member, as Rook has."""
    objects, disk = [], [{"name": "disk", "hostPath": {"path": "/var/lib/data"}}]
    for number, home in enumerate(on):
        pin = {"nodeSelector": {HOST: home}} if pinned else {}
        more = {"labels": {"role": name}, "volumes": disk, "container": {"image": name}, **pin}
        top, *rest = deployment(f"{name}{number}", [home], 100, **more)
        top["spec"]["strategy"] = {"type": "Recreate"}
        objects += [owned(top, "Store", owner, group), *rest]
    return objects


def database(on, group="postgresql.cnpg.io"):
    """Its primary is on the first node, under a budget of its own."""
    objects = [owned(floor("db-primary", 1, 1, role="primary"), "Cluster", "db", group)]
    for number, home in enumerate(on):
        member = pod(f"db-{number}", home, 100, app="db", labels={"role": "standby" if number else "primary"})
        objects.append(owned(member, "Cluster", "db", group))
    return objects + [selecting(service_for(role), role=role) for role in ("primary", "standby")]


def agent(on, group="longhorn.io", *, guarded=False, **more):
    name = "instance-manager-7f"
    made = owned(pod(name, on, 100, labels={"example.test/node": on}, **more), "InstanceManager", name, group)
    return [made, floor(name, 1, 1, app=name)] if guarded else [made]


def machine(on, mode="ReadWriteMany", **more):
    notes = {"descheduler.alpha.kubernetes.io/request-evict-only": ""}
    launcher = pod("vm", on, annotations=notes, restartPolicy="Never", volumes=mounts("root"), **more)
    return [owned(launcher, "VirtualMachineInstance", "vm", "kubevirt.io"), *volume("root", mode=mode)]


def hot_plugged(on, mode="ReadWriteMany"):
    helper = pod("disk", on, 10, restartPolicy="Never", volumes=mounts("extra"), nodeSelector={HOST: on})
    return [owned(helper, "Pod", "vm", group=""), *volume("extra", mode=mode)]


def model_groups(*groups):
    """Each group is the nodes of its leader and its workers."""
    objects = [owned(stateful("llm", groups)[0], "LeaderWorkerSet", "llm")]
    for group, homes in enumerate(groups):
        for index, home in enumerate(homes):
            labels = {LWS + "name": "llm", LWS + "group-index": str(group), LWS + "group-key": f"k{group}"}
            name, owner = (f"llm-{group}-{index}", f"llm-{group}") if index else (f"llm-{group}", "llm")
            objects.append(pod(name, home, 100, app=owner, owner="StatefulSet", labels=labels))
    return objects


def tasks(name, on, kind="RayCluster", group="ray.io", **more):
    """Pods that run once, directly under an owner that has others."""
    pods = replicas(f"{name}-task", on, 100, restartPolicy="Never", **more)
    return [owned(each, kind, name, group) for each in pods]
