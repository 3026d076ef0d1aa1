"""What a pod's volumes add to its shape."""

from collections.abc import Iterator
from sys import intern

from descheduler.decoding import wire
from descheduler.decoding.meshes import is_mesh_volume
from descheduler.model.pod import Volumes
from descheduler.model.quantity import amount

_PLAIN_VOLUME = wire.PodVolume()
_DEVICE_TYPES = ("CharDevice", "BlockDevice")


def take_claims(spec: wire.PodSpec) -> list[str]:
    """Takes out of the spec what differs between replicas: the names of claims, and generated names of volumes."""
    claims, kept, named = [], [], []
    for volume in spec.volumes or ():
        name, volume.name = volume.name, ""
        if volume == _PLAIN_VOLUME:
            continue
        kept.append(volume)
        if not volume.image:  # for the others it matters how they are mounted
            volume.name = name
            named.append(name)
        if claim := volume.persistent_volume_claim:
            claims.append(claim.claim_name)
            claim.claim_name = ""
    spec.volumes = kept
    for containers in (spec.containers, spec.init_containers):
        for container in containers or ():
            for mount in container.volume_mounts or ():
                if mount.name not in named:
                    mount.name = ""
    return claims


def volumes_of(spec: wire.PodSpec) -> Volumes:
    volumes, read_only = spec.volumes or [], _mounted_read_only(spec)
    templates = [(v.name, v.ephemeral.volume_claim_template.spec) for v in volumes if v.ephemeral]
    claims = [(v.name, v.persistent_volume_claim) for v in volumes if v.persistent_volume_claim]
    return Volumes(
        local_storage=any(volume.empty_dir or volume.host_path for volume in volumes),
        inline_disks=any(map(_is_disk, volumes)),
        ephemeral=tuple((name, template.storage_class_name) for name, template in templates),
        ephemeral_sizes=tuple(_size(template) for _, template in templates),
        empty_dirs=any(volume.empty_dir for volume in volumes),
        data_dirs=tuple(v.name for v in volumes if _is_empty_dir_on_disk(v) and not is_mesh_volume(spec, v.name)),
        host_paths=any(volume.host_path for volume in volumes),
        images=tuple(volume.image.reference for volume in volumes if volume.image),
        inline_drivers=tuple(intern(volume.csi.driver) for volume in volumes if volume.csi),
        writes_share=any(_may_write_share(volume) and volume.name not in read_only for volume in volumes),
        writes_host_path=any(v.host_path and not _is_device(v.host_path) and v.name not in read_only for v in volumes),
        host_devices=any(volume.host_path and _is_device(volume.host_path) for volume in volumes),
        read_only_claims=tuple(i for i, (name, claim) in enumerate(claims) if claim.read_only or name in read_only),
    )


def never_pulled(spec: wire.PodSpec) -> Iterator[str]:
    for container in (*(spec.init_containers or ()), *(spec.containers or ())):
        if container.image_pull_policy == "Never":
            yield container.image
    for volume in spec.volumes or ():
        if volume.image and volume.image.pull_policy == "Never":
            yield volume.image.reference


def _mounted_read_only(spec: wire.PodSpec) -> set[str]:
    """A volume with no known mount may be written: it may be a block device, or the snapshot an older one."""
    containers = (*(spec.containers or ()), *(spec.init_containers or ()))
    mounts = [mount for container in containers for mount in container.volume_mounts or () if mount.name]
    return {mount.name for mount in mounts} - {mount.name for mount in mounts if not mount.read_only}


def _is_empty_dir_on_disk(volume: wire.PodVolume) -> bool:
    """Every other medium is a kind of memory."""
    return volume.empty_dir is not None and not volume.empty_dir.medium


def _is_disk(volume: wire.PodVolume) -> bool:
    in_a_cloud = volume.gce_persistent_disk or volume.aws_elastic_block_store or volume.azure_disk or volume.cinder
    return bool(in_a_cloud or volume.iscsi or volume.rbd or volume.fc or volume.vsphere_volume)


def _may_write_share(volume: wire.PodVolume) -> bool:
    file_systems = (volume.nfs, volume.cephfs, volume.azure_file, volume.glusterfs, volume.quobyte)
    of_drivers = (volume.csi, volume.flex_volume, volume.portworx_volume)
    return any(source and not source.read_only for source in (*file_systems, *of_drivers))


def _is_device(source: wire.HostPath) -> bool:
    """A read-only mount does not keep a pod from writing to one."""
    return source.type in _DEVICE_TYPES or f"{source.path}/".startswith("/dev/")


def _size(template: wire.TemplateClaimSpec) -> int:
    requests = (template.resources and template.resources.requests) or {}
    return amount("storage", requests.get("storage", 0))
