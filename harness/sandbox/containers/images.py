"""An engine's images: finding one, and telling which it is under any engine.

An image is identified by the digest of its configuration, which lists the digests of its layers.
Podman and older Dockers use that as its id. Docker with containerd's store uses a manifest's digest
instead, and shows the configuration only in a saved image. So that is read once, and then noted.
"""

import json
import re
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from attrs import frozen

from harness.base.digests import sha256_json
from harness.base.errors import EvidenceError
from harness.processes.platforms import platform_named
from harness.records.codec import decode, encode
from harness.sandbox.containers.engines import (
    ask,
    container_options,
    do,
    engine_facts,
    new_name,
    removal,
)
from harness.sandbox.containers.notes import note, noted
from harness.sandbox.containers.saved_images import SavedImage

_DIGEST = re.compile("[0-9a-f]{64}")
_REFERENCE = re.compile(r"\w[\w.:/-]*@sha256:[0-9a-f]{64}")
_FETCHED, _IDS, _KINDS = "images", "image-ids", "image-kinds"
# By processor: the loader that a program names if it is built for glibc, and for musl.
_LOADERS = {
    "amd64": ("/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"),
    "arm64": ("/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-aarch64.so.1"),
}
_NO_SUCH_PATH = re.compile("could not (be found|find the file)|no such container:path", re.I)


class ImageFacts(NamedTuple):
    size: int
    # As in "amd64".
    processor: str
    workdir: str
    user: str | None
    entrypoint: tuple[str, ...]
    sets_home: bool
    # Empty if it has no health check.
    health_command: tuple[str, ...]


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
    ids = sorted(set(_DIGEST.findall(listed)), key=lambda one: noted(_IDS, one) is None)
    return next((one for one in ids if digest_of(engine, one) == image), None)


def digest_of(engine: Path, own_id: str) -> str | None:
    """The digest that is the same under every engine. None if the image cannot be read."""
    if not _has_other_ids(engine):
        return own_id
    if digest := noted(_IDS, own_id):
        return digest
    try:
        with tempfile.TemporaryDirectory() as folder:
            save(engine, own_id, Path(folder, "image.tar"))
            with tarfile.open(Path(folder, "image.tar"), "r:") as tar:
                digest = SavedImage(tar).digest
    except (OSError, tarfile.TarError, EvidenceError):
        return None
    note(_IDS, own_id, digest.encode())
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
        health_command={"CMD": tuple(words), "CMD-SHELL": ("sh", "-c", *words)}.get(kind, ()),
        size=image["Size"],
        processor=image["Architecture"],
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
    do(engine, "save", "--output", str(target), own_id, seconds=None)


def load(engine: Path, saved: Path) -> None:
    with saved.open("rb") as file:  # Podman would take a colon in a path for a separator
        do(engine, "load", stdin=file, seconds=None)


def note_fetched(engine: Path, name: str, digest: str) -> None:
    note(_FETCHED, f"{digest}.{engine.name}", encode(Fetched(engine.name, name, digest)))


def fetched_images(data: Path) -> Iterator[Fetched]:
    for path in sorted((data / _FETCHED).glob("[0-9a-f]*")):
        with suppress(OSError, EvidenceError):
            yield decode(Fetched, path.read_bytes(), path.name)


def remove_fetched(data: Path, engine: Path, image: Fetched) -> None:
    """Nothing is forced, so an image stays if a container or another name still needs it."""
    own_id = to_run(engine, image.digest)
    has_its_name = _inspected_id(engine, image.name) == own_id
    do(engine, "rmi", "--", image.name if has_its_name else own_id, seconds=None)
    (data / _FETCHED / f"{image.digest}.{image.engine}").unlink(missing_ok=True)


def _inspected_id(engine: Path, image: str) -> str | None:
    asked = [str(engine), "image", "inspect", "--format", "{{.Id}}", "--", image]
    found = ask(asked).strip().removeprefix("sha256:")
    return found if _DIGEST.fullmatch(found) else None


def _has_other_ids(engine: Path) -> bool:
    with suppress(OSError):  # an engine that does not answer has no image at all
        return engine.name == "docker" and engine_facts(engine).has_other_ids
    return False


class ImageKind(NamedTuple):
    """What decides whether a program that was built elsewhere starts in an image."""

    processor: str
    has_glibc: bool
    has_musl: bool
    # musl's images often lack it. It is not looked for in any other.
    has_cpp_library: bool

    @property
    def platform(self) -> str:
        return platform_named("linux", self.processor, is_musl=self.has_musl and not self.has_glibc)


@cache
def image_kind(engine: Path, digest: str) -> ImageKind:
    """The image is looked into once on this machine, and none of its code is run."""
    with suppress(ValueError, TypeError):
        return ImageKind(*json.loads(noted(_KINDS, digest) or ""))
    processor = image_facts(engine, digest).processor
    glibc, musl = _LOADERS.get(processor, ("", ""))
    with _never_started(engine, digest) as name:
        has_musl = _holds(engine, name, musl)
        has_cpp_library = has_musl and _holds(engine, name, "/usr/lib/libstdc++.so.6")
        kind = ImageKind(processor, _holds(engine, name, glibc), has_musl, has_cpp_library)
    note(_KINDS, digest, json.dumps(kind).encode())
    return kind


@cache
def holds_any(engine: Path, digest: str, paths: tuple[str, ...]) -> bool:
    question = sha256_json([digest, paths])
    if (answer := noted(_KINDS, question)) is None:
        with _never_started(engine, digest) as name:
            answer = str(any(_holds(engine, name, path) for path in paths))
        note(_KINDS, question, answer.encode())
    return answer == str(True)


@contextmanager
def _never_started(engine: Path, digest: str) -> Iterator[str]:
    """The name of a container in which to look at an image's files."""
    name = new_name("look-")
    made = [*container_options(engine, name), "--network=none", "--entrypoint=/none"]
    do(engine, "create", *made, to_run(engine, digest))
    try:
        yield name
    finally:
        ask([*removal(engine), name])


def _holds(engine: Path, container: str, path: str) -> bool:
    if not path:
        return False
    try:
        do(engine, "cp", f"{container}:{path}", "-")
    except OSError as error:
        if not _NO_SUCH_PATH.search(str(error)):
            raise
        return False
    return True
