"""An image made from this machine's static busybox. It is both the pods' sandbox and the test application."""

import hashlib
import io
import json
import subprocess
import tarfile
from functools import cache
from pathlib import Path

IMAGE = "example.test/busybox:1"
_TOOLS = ("sh", "sleep", "httpd", "mkdir", "cat", "rm", "touch")


@cache
def archive():
    return image_with(IMAGE, {})


def image_with(name, files):
    """As `docker save` would write it. `files` maps more paths to their contents."""
    layer = _tar({"bin/busybox": Path("/bin/busybox").read_bytes()} | files, [f"bin/{tool}" for tool in _TOOLS])
    config = {
        "architecture": subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip(),
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Entrypoint": ["sh", "-c", "trap exit TERM; sleep 99999999 & wait"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    return _tar({"layer.tar": layer} | {path: json.dumps(each).encode() for path, each in documents.items()})


def _tar(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            tar.addfile(entry, io.BytesIO(data))
        for name in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(entry)
    return buffer.getvalue()
