"""Seeded random device classes, slices and claims, for a RandomCluster on Kubernetes 1.34 or later."""

VERSION, DRIVER = "resource.k8s.io/v1", "gpu.example.test"
API = f"/apis/{VERSION}"
OWN = f'device.attributes["{DRIVER}"]'
SELECTORS = (
    f'{OWN}.model == "large"',
    f'{OWN}.model.matches("^(small|medium)$")',
    f'device.capacity["{DRIVER}"].memory.compareTo(quantity("16Gi")) >= 0',
    f'device.capacity["{DRIVER}"].memory == quantity("8192Mi")',
    f'{OWN}.firmware.isGreaterThan(semver("2.0.0-rc.2"))',
    f"cel.bind(own, {OWN}, own.index < 2 && own.firmware.major() == 2)",
    f"{OWN}.?linked.orValue(false)",
    'has(device.attributes["bus.example.test"].root)',
    f'["small", "large"].exists(each, each == {OWN}.model)',
)


def cel(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


class RandomDevices:
    """Stands in for the drivers, and for the controller that makes a claim from a template for each pod."""

    def __init__(self, world):
        self.world, self.plane, self.rng = world, world.plane, world.rng
        world.make(VERSION, "DeviceClass", "gpu", spec={"selectors": cel(f'device.driver == "{DRIVER}"')})
        world.make(VERSION, "DeviceClass", "any", spec={})
        self.free = {node: [] for node in world.nodes}
        for node in world.nodes:
            if world.chance(0.2):
                self.add_slice(node, DRIVER, generation=1, size=4)
                self.free[node].clear()  # the next generation replaces it
                self.add_slice(node, DRIVER, generation=2, size=1)
            elif world.chance(0.85):
                self.add_slice(node, DRIVER, generation=1, size=self.rng.randint(1, 5))
            if world.chance(0.2):
                self.add_slice(node, "nic.example.test", generation=1, size=1)

    def remove(self):
        for space in self.world.spaces:
            for claim in self.plane.items(f"{API}/namespaces/{space}/resourceclaims"):
                path = f"{API}/namespaces/{space}/resourceclaims/{claim['metadata']['name']}"
                self.plane.call("PATCH", path, {"metadata": {"finalizers": None}})
                self.plane.call("DELETE", path)
        for kind in ("resourceslices", "deviceclasses"):
            self.plane.call("DELETE", f"{API}/{kind}")

    def add_slice(self, node, driver, *, generation, size):
        devices = [self.device(f"g{generation}-{index}", index) for index in range(size)]
        pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
        self.world.make(VERSION, "ResourceSlice", f"{node}-{driver}-{generation}", spec=spec)
        self.free[node] += [{"driver": driver, "pool": node, "device": device["name"]} for device in devices]

    def device(self, name, index):
        attributes = {
            "model": {"string": self.rng.choice(["small", "medium", "large"])},
            "firmware": {"version": self.rng.choice(["1.9.0", "2.0.0-rc.1", "2.0.0-rc.10", "2.0.0"])},
            "index": {"int": index},
        }
        if self.world.chance(0.5):
            attributes["linked"] = {"bool": self.world.chance(0.7)}
        if self.world.chance(0.5):
            attributes["bus.example.test/root"] = {"string": "pci0"}
        memory = {"value": self.rng.choice(["8Gi", "16Gi", "17G", "40Gi"])}
        return {"name": name, "attributes": attributes, "capacity": {"memory": memory}}

    def request(self, name):
        if self.world.chance(0.2):
            return {"name": name, "exactly": {"deviceClassName": "any"}}
        selectors = cel(*self.rng.sample(SELECTORS, self.rng.choice([0, 1, 1, 1, 2])))
        count = self.rng.choice([1, 1, 1, 2])
        return {"name": name, "exactly": {"deviceClassName": "gpu", "selectors": selectors, "count": count}}

    def ask(self, pod):
        """Gives a pod that is yet to be created a claim from a template."""
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": pod["metadata"]["name"]}]

    def claim(self, pod):
        """Makes the claim of a created pod, allocated if the pod is bound. Returns the claim and the pod."""
        meta, free = pod["metadata"], self.free.get(pod["spec"].get("nodeName"))
        requests = [self.request(name) for name in "abc"[: self.rng.choice([1, 1, 2, 3])]]
        owner = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"], "controller": True}
        claim = {
            "apiVersion": VERSION,
            "kind": "ResourceClaim",
            "metadata": {"name": meta["name"], "namespace": meta["namespace"], "ownerReferences": [owner]},
            "spec": {"devices": {"requests": requests}},
        }
        if free:
            results = [free.pop(self.rng.randrange(len(free))) | {"request": "a"}]
            claim["status"] = {"allocation": {"devices": {"results": results}}}
        made = self.plane.create(claim, with_status="status" in claim)
        status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": meta["name"]}]}
        path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}/status"
        return made, self.plane.call("PATCH", path, {"status": status})
