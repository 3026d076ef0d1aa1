"""Seeded random nodes, pods and volumes on a real API server, and pods for the scheduler to place among them."""

from descheduler.testing import node
from tests.cluster.kubelets import pod_path
from tests.cluster.random_devices import RandomDevices
from tests.specs import HOST, PREFERRED, REQUIRED, ZONE

DRIVER, APPS, IMAGES = "disk.example.test", ("red", "green", "blue"), ("big:1", "huge:2", "plain")
RESOURCES = [{"name": "cpu", "weight": 3}, {"name": "memory", "weight": 1}, {"name": "example.test/gpu", "weight": 2}]
SHAPE = {"shape": [{"utilization": 0, "score": 0}, {"utilization": 60, "score": 10}, {"utilization": 100, "score": 3}]}
DEFAULTS = [
    {"maxSkew": 2, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"},
    {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "ScheduleAnyway"},
]
ADDED = {PREFERRED: [{"weight": 30, "preference": {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}}]}


def _profile(name, plugins=None, **args):
    plugins = {"postFilter": {"disabled": [{"name": "*"}]}, **(plugins or {})}  # preemption would delete pods
    return {
        "schedulerName": name,
        "plugins": plugins,
        "pluginConfig": [{"name": n, "args": a} for n, a in args.items()],
    }


PROFILES = [
    _profile("default-scheduler"),
    _profile("most", NodeResourcesFit={"scoringStrategy": {"type": "MostAllocated", "resources": RESOURCES}}),
    _profile(
        "ratio",
        NodeResourcesFit={"scoringStrategy": {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": SHAPE}},
        NodeResourcesBalancedAllocation={"resources": [{"name": each["name"], "weight": 1} for each in RESOURCES]},
    ),
    _profile(
        "tuned",
        {"score": {"disabled": [{"name": "TaintToleration"}], "enabled": [{"name": "ImageLocality", "weight": 4}]}},
        PodTopologySpread={"defaultingType": "List", "defaultConstraints": DEFAULTS},
        InterPodAffinity={"hardPodAffinityWeight": 20},
        NodeAffinity={"addedAffinity": ADDED},
    ),
]


class RandomCluster:
    """`devices` needs resource.k8s.io/v1, and `image_volumes` the feature gate ImageVolume."""

    def __init__(self, plane, rng, seed, *, devices=False, image_volumes=False):
        self.image_volumes = image_volumes
        self.plane, self.rng, self.seed, self.claims = plane, rng, seed, []
        self.spaces = [f"first-{seed}", f"second-{seed}"]
        self.nodes = [f"n{seed}-{number}" for number in range(rng.randint(4, 9))]
        self.owners = {}
        self.make("scheduling.k8s.io/v1", "PriorityClass", f"high-{seed}", value=100)
        for space in self.spaces:
            self.make("v1", "Namespace", space, labels={"team": space[0]})
        for name in self.nodes:
            self.add_node(name)
        self.devices = RandomDevices(self) if devices else None
        for app in APPS:
            self.add_owner(app)
        for number in range(6):
            self.add_claim(f"claim-{seed}-{number}")
        for number in range(rng.randint(6, 24)):
            self.add_resident(f"resident-{number}")

    def remove(self):
        for space in self.spaces:
            self.plane.call("DELETE", f"/api/v1/namespaces/{space}/pods", {"gracePeriodSeconds": 0})
        for kind in ("services", "persistentvolumeclaims"):
            self.plane.call("DELETE", f"/api/v1/namespaces/{self.spaces[0]}/{kind}")
        self.plane.call("DELETE", f"/apis/apps/v1/namespaces/{self.spaces[0]}/replicasets")
        for kind in ("nodes", "persistentvolumes"):
            self.plane.call("DELETE", f"/api/v1/{kind}")
        for kind in ("volumeattachments", "csinodes"):
            self.plane.call("DELETE", f"/apis/storage.k8s.io/v1/{kind}")
        if self.devices:
            self.devices.remove()

    def chance(self, probability):
        return self.rng.random() < probability

    def make(self, version, kind, name, *, namespace=None, labels=None, annotations=None, **body):
        meta = {"name": name, "labels": labels, "annotations": annotations} | (
            {"namespace": namespace} if namespace else {}
        )
        return self.plane.create(
            {"apiVersion": version, "kind": kind, "metadata": meta, **body}, with_status="status" in body
        )

    def add_node(self, name):
        rng = self.rng
        made = node(
            name,
            rng.choice([2000, 4000, 8000]),
            zone=rng.choice(["a", "a", "b", "b", "c", None]),
            labels={"cores": str(rng.randint(1, 9))}
            | ({"disk": rng.choice(["ssd", "hdd"])} if self.chance(0.7) else {}),
            taints=[
                taint
                for taint, p in (("hard=x", 0.1), ("soft:PreferNoSchedule", 0.25), ("go:NoExecute", 0.05))
                if self.chance(p)
            ],
            cordoned=self.chance(0.08),
            allocatable={"memory": f"{rng.choice([4, 8, 16])}Gi", "pods": rng.choice(["4", "30", "30"])}
            | ({"example.test/gpu": "4"} if self.chance(0.5) else {}),
        )
        sizes = {"big:1": 400 << 20, "huge:2": 1500 << 20, "plain:latest": 200 << 20}
        made["status"]["images"] = [
            {"names": [image], "sizeBytes": size} for image, size in sizes.items() if self.chance(0.4)
        ]
        self.plane.create(made)
        if self.chance(0.7):
            driver = {
                "name": DRIVER if self.chance(0.9) else "other.example.test",
                "nodeID": name,
                "allocatable": {"count": rng.randint(1, 2)},
            }
            self.make("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [driver]})

    def add_owner(self, app):
        labels, space = {"app": app}, self.spaces[0]
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "x"}]}}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        uid = self.make("apps/v1", "ReplicaSet", app, namespace=space, spec=spec)["metadata"]["uid"]
        self.owners[app] = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": uid, "controller": True}
        if self.chance(0.3):
            self.make("v1", "Service", app, namespace=space, spec={"selector": {"tier": "1"}, "clusterIP": "None"})

    def add_claim(self, name):
        modes, size = [self.rng.choice(["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"])], {"storage": "1Gi"}
        spec = {"capacity": size, "accessModes": modes, "csi": {"driver": DRIVER, "volumeHandle": name}}
        spec["claimRef"] = {"namespace": self.spaces[0], "name": name}
        if self.chance(0.4):
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [self.node_term()]}}
        self.make(
            "v1",
            "PersistentVolume",
            name,
            labels={ZONE: self.rng.choice(["a", "b", "c"])} if self.chance(0.4) else None,
            spec=spec,
        )
        self.make(
            "v1", "PersistentVolumeClaim", name, namespace=self.spaces[0], status={"phase": "Bound"},
            annotations={"pv.kubernetes.io/bind-completed": "yes"},
            spec={"accessModes": modes, "resources": {"requests": size}, "volumeName": name},
        )  # fmt: skip
        self.claims.append(name)
        if self.chance(0.25):
            spec = {"attacher": DRIVER, "nodeName": self.rng.choice(self.nodes)}
            self.make(
                "storage.k8s.io/v1", "VolumeAttachment", name, spec=spec | {"source": {"persistentVolumeName": name}}
            )

    def add_resident(self, name):
        made, where, roll = self.pod(name, 0.4), self.rng.choice(self.nodes), self.rng.random()
        if roll < 0.12:
            made["spec"] |= {"priorityClassName": f"high-{self.seed}", "schedulerName": "default-scheduler"}
            made["spec"]["schedulingGates"] = [{"name": "example.test/wait"}]
            made["spec"].pop("affinity"), made["spec"].pop("volumes", None)
            self.plane.create(made | {"status": {"nominatedNodeName": where}}, with_status=True)
            return
        made["spec"]["nodeName"] = where
        with_device = self.devices and self.devices.free[where] and self.chance(0.3)
        if with_device:
            self.devices.ask(made)
        status = {"phase": "Succeeded" if roll < 0.18 else "Running"}
        created = self.plane.create(made | {"status": status}, with_status=True)
        if with_device:
            self.devices.claim(created)
        if roll > 0.88:
            self.plane.call("DELETE", pod_path(made))  # with no kubelet it stays terminating

    def probe(self, number):
        """Creates a pod for the scheduler to place. Returns it, and before it any claim, as they were while Pending."""
        made = self.pod(f"probe-{self.seed}-{number}", 1)
        made["spec"]["schedulerName"] = self.rng.choice(PROFILES[:1] * 2 + PROFILES)["schedulerName"]
        if not (self.devices and self.chance(0.3)):
            return [self.plane.create(made)]
        self.devices.ask(made)
        return list(self.devices.claim(self.plane.create(made)))

    def container(self, name, **more):
        choices = {"cpu": ["0", "100m", "250m", "500m", "1"], "memory": ["64Mi", "300M", "1Gi", "2Gi"]}
        requests = {resource: self.rng.choice(values) for resource, values in choices.items() if self.chance(0.85)}
        limits = {"example.test/gpu": "1"} if self.chance(0.07) else {}
        ports = [{"containerPort": 80, "hostPort": 8000, "hostIP": self.rng.choice(["", "127.0.0.1", "127.0.0.2"])}]
        made = {
            "name": name,
            "image": self.rng.choice(IMAGES),
            "resources": {"requests": requests, "limits": limits},
            **more,
        }
        if name == "init0":
            ports[0] |= {"hostPort": 8001}
        return made | ({"ports": ports} if name != "init1" and self.chance(0.15) else {})

    def node_term(self):
        return {
            "matchExpressions": [
                self.rng.choice(
                    [
                        {"key": "disk", "operator": "In", "values": ["ssd"]},
                        {"key": "disk", "operator": "NotIn", "values": ["hdd"]},
                        {"key": "disk", "operator": "Exists"},
                        {"key": "cores", "operator": self.rng.choice(["Gt", "Lt"]), "values": ["5"]},
                        {"key": ZONE, "operator": "In", "values": ["a", "b"]},
                    ]
                )
            ]
        }

    def selecting(self, app):
        term = {"topologyKey": self.rng.choice([HOST, ZONE]), "labelSelector": {"matchLabels": {"app": app}}}
        return term | ({"matchLabelKeys": ["tier"]} if self.chance(0.15) else {})

    def pod_term(self):
        reach = [
            {},
            {},
            {},
            {"namespaces": self.spaces},
            {"namespaceSelector": {}},
            {"namespaceSelector": {"matchLabels": {"team": "s"}}},
        ]
        return self.selecting(self.rng.choice(APPS)) | self.rng.choice(reach)

    def affinity(self, rate):
        rng, affinity = self.rng, {"nodeAffinity": {}, "podAffinity": {}, "podAntiAffinity": {}}
        if self.chance(0.2):
            affinity["nodeAffinity"][REQUIRED] = {
                "nodeSelectorTerms": [self.node_term() for _ in range(rng.randint(1, 2))]
            }
        if self.chance(0.3):
            affinity["nodeAffinity"][PREFERRED] = [
                {"weight": rng.randint(1, 100), "preference": self.node_term()} for _ in "ab"
            ]
        for kind in ("podAffinity", "podAntiAffinity"):
            if self.chance(0.14 * rate):
                affinity[kind][REQUIRED] = [self.pod_term() for _ in range(rng.choice([1, 1, 2]))]
            if self.chance(0.25 * rate):
                affinity[kind][PREFERRED] = [{"weight": rng.randint(1, 100), "podAffinityTerm": self.pod_term()}]
        return affinity

    def pod(self, name, rate):
        rng, app, space = self.rng, self.rng.choice(APPS), self.spaces[1] if self.chance(0.2) else self.spaces[0]
        spec = {"containers": [self.container("main")], "affinity": self.affinity(rate)}
        if self.chance(0.06):
            spec["containers"][0]["resources"] = {}
        elif self.chance(0.25):
            spec["initContainers"] = [
                self.container(f"init{i}", restartPolicy=rng.choice([None, "Always"])) for i in range(2)
            ]
        if self.chance(0.3):
            spec["tolerations"] = [
                rng.choice(
                    [{"operator": "Exists"}, {"key": "hard", "value": "x"}, {"key": "soft", "operator": "Exists"}]
                )
            ]
        if self.chance(0.08):
            spec["nodeSelector"] = {"disk": "ssd"}
        if space == self.spaces[0] and self.chance(0.3):
            spec["volumes"] = [
                {"name": c, "persistentVolumeClaim": {"claimName": c}}
                for c in rng.sample(self.claims, rng.randint(1, 2))
            ]
        if self.image_volumes and self.chance(0.2):
            spec.setdefault("volumes", []).append({"name": "model", "image": {"reference": rng.choice(IMAGES)}})
        spreads = {}
        for _ in range(rng.choice([0, 0, 0, 1, 2, 3])):
            hard = self.chance(0.5)
            rule = self.selecting(app if self.chance(0.8) else rng.choice(APPS)) | {
                "maxSkew": rng.randint(1, 2),
                "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
                "minDomains": rng.choice([None, None, 3]) if hard else None,
                "nodeAffinityPolicy": rng.choice([None, "Ignore"]),
                "nodeTaintsPolicy": rng.choice([None, "Honor"]),
            }
            spreads[rule["topologyKey"], hard] = rule
        spec["topologySpreadConstraints"] = list(spreads.values())
        meta = {"name": name, "namespace": space, "labels": {"app": app, "tier": rng.choice("12")}}
        if space == self.spaces[0] and self.chance(0.7):
            meta["ownerReferences"] = [self.owners[app]]
        return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
