"""Which nodes hold which images. A node lists dozens, by tag and by digest, and keeps those of pods long gone."""

from collections import defaultdict
from collections.abc import Iterable

from descheduler.decoding import wire
from descheduler.model.node import tagged
from descheduler.model.pod import Pod

_SMALLEST_SCORED = 2**20  # the score starts at 23Mi in all


class HeldImages:
    def __init__(self) -> None:
        self._by_node: dict[str, tuple[wire.Image, ...]] = {}
        self._shared: dict[wire.Image, wire.Image] = {}
        self._counted: dict[str, tuple[int, list[str]]] = {}  # the last answer of `used_by`
        self._counted_for: frozenset[str] | None = None  # its image names, until a node's images change

    def set(self, node: str, images: Iterable[wire.Image]) -> None:
        held = tuple(self._shared.setdefault(image, image) for image in images)
        if held != self._by_node.get(node, ()):
            self._counted_for = None
        self._by_node[node] = held
        if not held:
            del self._by_node[node]

    def _holders(self) -> dict[wire.Image, list[str]]:
        holders: defaultdict[int, list[str]] = defaultdict(list)  # by identity, which is quicker than by value
        for node, images in self._by_node.items():
            for image in images:
                holders[id(image)].append(node)
        self._shared = {image: image for image in self._shared if id(image) in holders}
        return {image: holders[id(image)] for image in self._shared}

    def used_by(self, pods: Iterable[Pod]) -> dict[str, tuple[int, list[str]]]:
        """By name: the largest size that a node reports, and the nodes that hold it."""
        shapes = {id(pod.shape): pod.shape for pod in pods}.values()
        named = frozenset(
            image for shape in shapes for image in shape.images + shape.init_images + shape.volumes.images
        )
        if named != self._counted_for:
            self._counted, self._counted_for = self._count({name: name for name in map(tagged, named)}), named
        return self._counted

    def _count(self, used: dict[str, str]) -> dict[str, tuple[int, list[str]]]:
        """`used` has each name under itself, so that the result holds no second copy."""
        found: dict[str, tuple[int, list[str]]] = {}
        for image, holders in self._holders().items():
            for name in image.names or ():
                if name in used and image.size_bytes >= _SMALLEST_SCORED:
                    size, known = found.get(name) or (0, [])
                    known += holders
                    found[used[name]] = max(size, image.size_bytes), known
        return dict(sorted(found.items()))

    def preloaded_for(self, pods: Iterable[Pod]) -> dict[str, list[str]]:
        """The nodes that hold each image that is never pulled, under the name that the pods give it."""
        wanted = {image for pod in pods for image in pod.shape.never_pulled} if self._by_node else ()
        held: defaultdict[str, list[str]] = defaultdict(list)
        for image, holders in self._holders().items() if wanted else ():
            for name in image.names or ():
                held[_short_name(name)] += holders
        return {image: held[_short_name(image)] for image in sorted(wanted)}


def _short_name(image: str) -> str:
    """A node lists `app` as `docker.io/library/app:latest`. Beside a digest, a tag does not count."""
    name, _, digest = image.removeprefix("docker.io/").removeprefix("library/").partition("@")
    return f"{tagged(name).rpartition(':')[0]}@{digest}" if digest else tagged(name)
