"""An engine's images: finding one, and telling which it is under any engine.

An image is identified by the digest of its configuration, which lists the digests of its layers.
Podman and older Dockers use that as its id. Docker with containerd's store uses a manifest's digest
instead, and shows the configuration only in a saved image. So that is read once, and then noted.
"""

import json
import re
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
from attrs import frozen

from harness.base.disk import write_whole
from harness.base.errors import EvidenceError
from harness.base.paths import user_folder
from harness.records.codec import decode, encode
from harness.sandbox.containers.engines import ask
from harness.sandbox.containers.saved_images import SavedImage

_DIGEST = re.compile("[0-9a-f]{64}")
_REFERENCE = re.compile(r"\w[\w.:/-]*@sha256:[0-9a-f]{64}")
_FETCHED, _IDS = "images", "image-ids"


class ImageFacts(NamedTuple):
    size: int
    workdir: str
    user: str | None
    entrypoint: tuple[str, ...]
    sets_home: bool
    # As a shell command.
    healthcheck: str | None


@frozen
class Fetched:
    """An image that the harness built, pulled or loaded, and so may remove again."""

    engine: str
    name: str
    digest: str


def image_id(engine: Path, image: str) -> str | None:
    """The engine's own id of a local image, given its name or its digest. Nothing is pulled."""
    if found := _inspected_id(engine, image):
        return found
    if not (_DIGEST.fullmatch(image) and _has_other_ids(engine)):
        return None
    listed = ask([str(engine), "image", "ls", "--quiet", "--no-trunc"]).replace("sha256:", "")
    # Those that were read before come first, since reading another takes as long as saving it.
    ids = sorted(set(_DIGEST.findall(listed)), key=lambda one: _noted_digest(one) is None)
    return next((one for one in ids if digest_of(engine, one) == image), None)


def digest_of(engine: Path, own_id: str) -> str | None:
    """The digest that is the same under every engine. None if the image cannot be read."""
    if not _has_other_ids(engine):
        return own_id
    if noted := _noted_digest(own_id):
        return noted
    try:
        with tempfile.TemporaryDirectory() as folder:
            save(engine, own_id, Path(folder, "image.tar"))
            with tarfile.open(Path(folder, "image.tar"), "r:") as tar:
                digest = SavedImage(tar).digest
    except (OSError, tarfile.TarError, EvidenceError):
        return None
    _note(_IDS, own_id, digest.encode())
    return digest


def to_run(engine: Path, digest: str) -> str:
    """The word by which the engine knows a pinned image."""
    return (image_id(engine, digest) or digest) if _has_other_ids(engine) else digest


@cache
def image_facts(engine: Path, digest: str) -> ImageFacts:
    if not (said := ask([str(engine), "image", "inspect", "--", to_run(engine, digest)])):
        raise OSError(f"{engine.name} is not running, or has no image {digest[:12]}")
    (image,) = json.loads(said)
    config: dict[str, Any] = image.get("Config") or {}
    check = config.get("Healthcheck") or image.get("Healthcheck") or {}
    kind, *words = check.get("Test") or ["NONE"]
    return ImageFacts(
        healthcheck={"CMD": shlex.join(words), "CMD-SHELL": " ".join(words)}.get(kind),
        size=image["Size"],
        workdir=config.get("WorkingDir") or "/",
        user=config.get("User") or None,
        entrypoint=tuple(config.get("Entrypoint") or ()),
        sets_home=any(variable.startswith("HOME=") for variable in config.get("Env") or ()),
    )


def registry_digests(engine: Path, digest: str) -> tuple[str, ...]:
    """The references by which this very image can be pulled, as in `name@sha256:…`."""
    asked = ["image", "inspect", "--format", "{{json .RepoDigests}}", "--", to_run(engine, digest)]
    found = _REFERENCE.findall(ask([str(engine), *asked]))
    # An engine also gives one to an image that was built here, and is in no registry.
    return tuple(sorted({with_registry(one) for one in found if not one.startswith("localhost/")}))


def with_registry(name: str) -> str:
    """Docker takes a short name to be its own hub's, and Podman has to be told."""
    first, slash, _ = name.partition("/")
    return name if slash and re.search(r"[.:]|^localhost$", first) else f"docker.io/{name}"


def save(engine: Path, own_id: str, target: Path) -> None:
    _do(engine, "save", "--output", str(target), own_id)


def load(engine: Path, saved: Path) -> None:
    with saved.open("rb") as file:  # Podman would take a colon in a path for a separator
        _do(engine, "load", stdin=file)


def note_fetched(engine: Path, name: str, digest: str) -> None:
    _note(_FETCHED, f"{digest}.{engine.name}", encode(Fetched(engine.name, name, digest)))


def fetched_images(data: Path) -> Iterator[Fetched]:
    for path in sorted((data / _FETCHED).glob("[0-9a-f]*")):
        with suppress(OSError, EvidenceError):
            yield decode(Fetched, path.read_bytes(), path.name)


def remove_fetched(data: Path, engine: Path, image: Fetched) -> None:
    """Nothing is forced, so an image stays if a container or another name still needs it."""
    own_id = to_run(engine, image.digest)
    has_its_name = _inspected_id(engine, image.name) == own_id
    _do(engine, "rmi", "--", image.name if has_its_name else own_id)
    (data / _FETCHED / f"{image.digest}.{image.engine}").unlink(missing_ok=True)


def _inspected_id(engine: Path, image: str) -> str | None:
    asked = [str(engine), "image", "inspect", "--format", "{{.Id}}", "--", image]
    found = ask(asked).strip().removeprefix("sha256:")
    return found if _DIGEST.fullmatch(found) else None


@cache
def _has_other_ids(engine: Path) -> bool:
    if engine.name != "docker":
        return False
    return "io.containerd" in ask([str(engine), "info", "--format", "{{.DriverStatus}}"])


def _noted_digest(own_id: str) -> str | None:
    if data := user_folder(platformdirs.user_data_path):
        with suppress(OSError):
            return (data / _IDS / own_id).read_text()
    return None


def _note(folder: str, name: str, content: bytes) -> None:
    if data := user_folder(platformdirs.user_data_path):
        with suppress(OSError):  # the image works without its note
            (data / folder).mkdir(parents=True, exist_ok=True)
            write_whole(data / folder / name, content)


def _do(engine: Path, *words: str, stdin: Any = subprocess.DEVNULL) -> None:
    done = subprocess.run([engine, *words], stdin=stdin, capture_output=True, check=False)
    if done.returncode:
        why = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"`{engine.name} {words[0]}` failed: {why}")
