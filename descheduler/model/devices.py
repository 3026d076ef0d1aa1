"""Dynamic resource allocation: the devices that nodes offer, and the claims that pods make on them."""

from typing import Literal, NamedTuple

from msgspec import Struct, field

DEVICE_KINDS = ("DeviceClass", "ResourceSlice", "ResourceClaim")
_CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"  # with its name, the extended resource that every class has


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str


class Trait(Struct, frozen=True, gc=False):
    """One attribute or capacity of a device."""

    domain: str
    name: str
    kind: Literal["plain", "version", "quantity"]
    value: str | int | bool


class Device(Struct, frozen=True, gc=False):
    name: str
    traits: tuple[Trait, ...] = ()
    unsupported: str = ""  # what about it is not simulated, worded to follow "a device that"


class DeviceSlice(Struct, frozen=True, gc=False):
    """A ResourceSlice."""

    name: str
    driver: str
    pool: str
    generation: int
    pool_size: int  # how many slices the pool has at this generation
    node: str  # "" unless its devices belong to one node
    devices: tuple[Device, ...]


class DeviceClass(Struct, frozen=True, gc=False):
    name: str
    selectors: tuple[str, ...] = ()  # CEL expressions
    extended_resource: str = ""
    created: float = 0


class DeviceRequest(Struct, frozen=True, gc=False):
    device_class: str
    selectors: tuple[str, ...] = ()
    count: int = 1


class DeviceClaim(Struct, frozen=True, gc=False):
    """A ResourceClaim."""

    requests: tuple[DeviceRequest, ...] = ()
    allocated: bool = False
    taken: tuple[DeviceId, ...] = ()
    unsupported: str = ""  # what it uses that is not simulated


class ClaimUse(Struct, frozen=True, gc=False):
    """How a pod comes by one of its claims."""

    origin: Literal["template", "named", "extended resource"]
    claim: str  # "" until the claim has been made
    template: str = ""


class Devices(Struct):
    slices: list[DeviceSlice] = field(default_factory=list)
    classes: dict[str, DeviceClass] = field(default_factory=dict)
    claims: dict[tuple[str, str], DeviceClaim] = field(default_factory=dict)  # namespace, name

    def class_behind(self, resource: str) -> DeviceClass | None:
        """The class whose devices stand for an extended resource. Of several, the newest counts."""
        if resource.startswith(_CLASS_RESOURCE):
            return self.classes.get(resource.removeprefix(_CLASS_RESOURCE))
        backing = [each for each in self.classes.values() if each.extended_resource == resource]
        return min(backing, key=lambda each: (-each.created, each.name), default=None)
