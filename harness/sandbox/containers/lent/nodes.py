"""The Node.js that a container is lent, where a pinned script needs one and the image has none."""

import os
import tarfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from attrs import evolve

from harness.base.digests import sha256_json
from harness.processes import programs
from harness.records.lock import OWN
from harness.sandbox.containers.images import holds_any, image_facts
from harness.sandbox.containers.inside import packing
from harness.sandbox.containers.lent import sources
from harness.sandbox.containers.shown import cargo_of
from harness.sandbox.containers.volumes import Cargo

HELPER_IMAGE = "docker.io/library/node:22-slim"
FOLDER = f"{OWN}/node"
LAUNCHER, PROGRAM = f"{FOLDER}/launcher", f"{FOLDER}/node"

_USUAL_PLACES = ("/usr/local/bin/node", "/usr/bin/node")
_LOADED = f"{FOLDER}/{packing.LOADER} --library-path {FOLDER}/{packing.LIBRARIES} {FOLDER}/program"
_FILES = {
    "launcher": sources.launcher([PROGRAM]),
    "node": f'#!/bin/sh\nexec {_LOADED} --require {FOLDER}/itself.cjs "$@"\n',
    # Or Node.js would take the loader for itself, and could not start another of its kind.
    "itself.cjs": f"process.execPath = process.argv[0] = '{FOLDER}/node'\n",
}
_PACK = f"""
set -e; node=$(command -v node); cd "$(mktemp -d)"; chmod 755 .; mkdir {packing.LIBRARIES}
cp -L "$node" program
ldd "$node" | while read -r name _ path _; do
    case $name in
        /*) cp -L "$name" {packing.LOADER} ;;
        *) if [ -f "$path" ]; then cp -L "$path" "{packing.LIBRARIES}/$name"; fi ;;
    esac
done
tar -cf - .
"""


def node_for(
    engine: Path, image: str, pinned: Iterable[str], agents: Iterable[str]
) -> Cargo | None:
    """None also if none can be had, since a set-up or the image's PATH may still bring one.

    An installed agent among `agents` always gets it, as the image's own may be too old.
    """
    if _need_it(agents) or (_need_it(pinned) and not holds_any(engine, image, _USUAL_PLACES)):
        return _node(engine, image_facts(engine, image).processor)
    return None


def _need_it(scripts: Iterable[str]) -> bool:
    first_words = (word for path in scripts for word in programs.shebang(Path(path))[:1])
    return "node" in map(os.path.basename, first_words)


@cache
def _node(engine: Path, processor: str) -> Cargo | None:
    helper = sources.HelperImage(
        title="Node.js",
        reference=HELPER_IMAGE,
        name="localhost/pinned-harness-node",
        packer=("sh",),
        script=_PACK.encode(),
    )
    with suppress(OSError):
        node = _of_this_machine(processor) or helper.cargo(engine, processor)
        digest, writers = sha256_json([node.digest, _FILES]), (*node.writers, _write_the_rest)
        return evolve(node, digest=digest, pinned_as=node.digest, writers=writers)
    return None


def _of_this_machine(processor: str) -> Cargo | None:
    found = programs.find("node", Path()) if sources.is_this_machines(processor) else None
    if found is None or not programs.is_native(found):
        return None
    members = packing.linked_members([str(found)])
    # A distribution's build keeps a part of itself in other files.
    if not members or any("libnode" in name for name in members):
        return None
    cargo = cargo_of(members | {"program": os.path.realpath(found)})
    return evolve(cargo, title="Node.js of this machine")


def _write_the_rest(stream: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream, mode="w|") as archive:
        for name, text in _FILES.items():
            packing.add_script(archive, name, text)
