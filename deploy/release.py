"""Builds the files of a release, all with the version in descheduler/version.py. Run it with `make release`."""

import argparse
import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from deploy.render import CHART, parts
from descheduler.version import VERSION

ROOT = Path(__file__).parent.parent
UNPUBLISHED_IMAGE = "localhost/descheduler"  # as in the chart's values.yaml
# The package links to the chart's default policy.
WHEEL_SOURCES = ("descheduler", "strategies", "charts", "pyproject.toml", "README.md", "LICENSE")
IMAGE_PYTHON = ("--python-version=3.11", "--python-platform=x86_64-manylinux_2_28")
_PATH_PART = r"[a-z0-9]+([._-]+[a-z0-9]+)*"
_REPOSITORY = re.compile(rf"({_PATH_PART}(:[0-9]+)?/)?{_PATH_PART}(/{_PATH_PART})*")


def release(folder: Path, *, image: str, helm: str) -> list[Path]:
    """Nothing reaches the folder unless every file has been built."""
    with TemporaryDirectory() as name:
        work = Path(name)
        wheel, chart = _wheel(work), _chart(work, helm, image)
        files = [wheel, chart, *_manifests(work, helm, chart), _sbom(work, wheel)]
        folder.mkdir(parents=True, exist_ok=True)
        return [Path(shutil.copy(file, folder)) for file in (*files, _checksums(work, files))]


def _wheel(work: Path) -> Path:
    """From a copy, since setuptools would pack whatever an earlier build has left in build/."""
    source, litter = work / "source", shutil.ignore_patterns("__pycache__")
    source.mkdir()
    for name in WHEEL_SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=litter)
        else:
            shutil.copy(ROOT / name, source)
    _python("uv", "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", work, source)
    return work / f"descheduler-{VERSION}-py3-none-any.whl"


def _chart(work: Path, helm: str, image: str) -> Path:
    values = shutil.copytree(CHART, work / "chart") / "values.yaml"
    values.write_text(values.read_text().replace(f"repository: {UNPUBLISHED_IMAGE}\n", f'repository: "{image}"\n'))
    _run(helm, "package", values.parent, "--version", VERSION, "--app-version", VERSION, "--destination", work)
    return work / f"descheduler-{VERSION}.tgz"


def _manifests(work: Path, helm: str, chart: Path) -> list[Path]:
    texts, files = parts(helm, chart), []
    for kind in ("cronjob", "job"):
        files.append(work / f"descheduler-{VERSION}-{kind}.yaml")
        files[-1].write_text(f"{texts['base']}---\n{texts[kind]}")
    return files


def _sbom(work: Path, wheel: Path) -> Path:
    """Lists the libraries as the Dockerfile installs them, whichever Python runs this."""
    environment, file = work / "environment", work / f"descheduler-{VERSION}.cdx.json"
    install = ("uv", "pip", "install", "--quiet", "--python", environment, *IMAGE_PYTHON, "--no-deps")
    _python("uv", "venv", "--quiet", "--python", sys.executable, environment)
    _python(*install, "--require-hashes", "-r", ROOT / "requirements.lock")
    _python(*install, wheel)
    _python("cyclonedx_py", "environment", environment, "--pyproject", ROOT / "pyproject.toml", "-o", file)
    sbom = json.loads(file.read_text())
    sbom["metadata"]["component"]["version"] = VERSION  # pyproject.toml does not state it
    file.write_text(json.dumps(sbom, indent=2) + "\n")
    return file


def _checksums(work: Path, files: list[Path]) -> Path:
    lines = (f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
    (work / "SHA256SUMS").write_text("".join(lines))
    return work / "SHA256SUMS"


def _python(module: str, *arguments: str | Path) -> None:
    _run(sys.executable, "-m", module, *arguments)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser("make release", description=__doc__)
    parser.add_argument("--image", default="", help="the repository that the chart and the manifests name")
    parser.add_argument("--tag", default="", help="the git tag that is being released")
    parser.add_argument("--folder", type=Path, default=ROOT / "dist")
    flags = parser.parse_args()
    image, helm = flags.image or UNPUBLISHED_IMAGE, shutil.which("helm")
    if flags.tag not in ("", f"v{VERSION}"):
        sys.exit(f"error: the tag is {flags.tag}, but descheduler/version.py says {VERSION}")
    if not _REPOSITORY.fullmatch(image):
        sys.exit(f"error: IMAGE must be a repository in lower case and without a tag, which {image!r} is not")
    if helm is None:
        sys.exit("error: helm is not on the PATH; install it, or micromamba")
    try:
        print(*release(flags.folder, image=image, helm=helm), sep="\n")
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
