"""The kinds of thing in the user's store. Each is a function, and one line of `KINDS`."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from attrs import frozen

from harness.base.digests import sha256_file
from harness.base.disk import is_locked
from harness.integrity.layout import Layout
from harness.pins.installs.store import AgentStore
from harness.rooms.builds import (
    MANIFEST,
    Note,
    every_folder,
    key_of,
    lock_file,
    one_builder,
    remove_build,
)
from harness.sandbox.containers.images import fetched_images, image_facts, remove_fetched
from harness.sandbox.containers.volumes import filled_volumes, remove_volume


@frozen(kw_only=True)
class Kept:
    name: str
    # The digest by which a lock or an approval names it. None for what was never finished.
    digest: str | None
    # None if it is unknown.
    bytes: int | None
    # It is older than the store's record of which projects use it.
    has_unknown_users: bool = False
    remove: Callable[[], None]


def environments(layout: Layout) -> Iterator[Kept]:
    if (store := layout.environments) is None:
        return
    for folder in every_folder(store):
        key, note = key_of(folder), Note.of(folder)
        if (folder / MANIFEST).exists():
            name, digest = f"{note.name} {key[:12]}".strip(), sha256_file(folder / MANIFEST)
        elif _is_being_made(store, key):
            continue
        else:
            name, digest = f"unfinished {key[:12]}", None
        yield Kept(
            name=name,
            digest=digest,
            bytes=_size(folder),
            has_unknown_users=digest is not None and note.came_from == "cache",
            remove=partial(_remove_build, store, folder),
        )


def images(layout: Layout) -> Iterator[Kept]:
    """Only those that the harness fetched, since the engine's others are the user's own."""
    if (data := layout.data) is None:
        return
    for image in fetched_images(data):
        if program := shutil.which(image.engine):
            with suppress(OSError):  # the engine is not running, or no longer has it
                size = image_facts(Path(program), image.digest).size
                remove = partial(remove_fetched, data, Path(program), image)
                yield Kept(name=image.name, digest=image.digest, bytes=size, remove=remove)


def volumes(layout: Layout) -> Iterator[Kept]:
    """Each is a copy of something else, and is filled again if a run needs it."""
    if (data := layout.data) is None:
        return
    for engine, filled, is_whole in filled_volumes(data):
        yield Kept(
            name=f"{filled.title if is_whole else 'unfinished'} in {filled.engine}",
            digest=filled.pinned_as if is_whole else None,
            bytes=filled.size if is_whole else None,
            remove=partial(remove_volume, data, engine, filled),
        )


def agents(layout: Layout) -> Iterator[Kept]:
    if layout.agents is None:
        return
    store = AgentStore(layout.agents)
    for place, unpacked in store.builds():
        if unpacked:
            name, digest = f"{unpacked.build.package}@{unpacked.build.version}", unpacked.program
        elif _is_being_made(store.folder, place.name):
            continue
        else:
            name, digest = f"unfinished {place.name[:12]}", None
        yield Kept(
            name=name, digest=digest, bytes=_size(place), remove=partial(store.remove, place)
        )


KINDS: dict[str, Callable[[Layout], Iterator[Kept]]] = {
    "environment": environments,
    "image": images,
    "agent": agents,
    "volume": volumes,
}


def _is_being_made(store: Path, key: str) -> bool:
    return lock_file(store, key).exists() and is_locked(lock_file(store, key))


def _remove_build(store: Path, folder: Path) -> None:
    with one_builder(store, key_of(folder)):
        remove_build(folder)


def _size(folder: Path) -> int | None:
    try:
        paths = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
        return sum(path.lstat().st_size for path in paths)
    except OSError:
        return None
