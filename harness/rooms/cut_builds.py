"""A copy of a build without some of its files. The build itself may serve other plans."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from attrs import evolve

from harness.base.digests import sha256, sha256_file
from harness.base.disk import write_whole
from harness.records.codec import encode
from harness.records.lock import Tree
from harness.rooms.builds import MANIFEST, builds_of, key_of, new_folder, one_builder
from harness.rooms.environments import Built
from harness.rooms.folders import remove
from harness.rules.trees import folders_above, only


def cut(store: Path, built: Built, paths: Collection[str]) -> Built:
    """`paths` start with `env/` or `room/`. The same cut of the same build is made only once."""
    if not paths:
        return built
    unwanted, whole, key = set(paths), built.manifest, key_of(built.folder)

    def kept(part: str, tree: Tree) -> Tree:
        return only(tree, lambda p: unwanted.isdisjoint(folders_above(f"{part}/{p}/")))

    manifest = encode(evolve(whole, env=kept("env", whole.env), left=kept("room", whole.left)))
    with one_builder(store, key):
        for folder in builds_of(store, key):
            if sha256_file(folder / MANIFEST) == sha256(manifest) and Built(folder).is_intact:
                return Built(folder)
        folder = new_folder(store, key)
        for part in ("env", "room"):
            shutil.copytree(built.folder / part, folder / part, symlinks=True)
        for path in unwanted:
            if os.path.realpath((folder / path).parent).startswith(f"{folder.resolve()}/"):
                remove(str(folder / path))
        evolve(built.note, is_cut=True, is_linked=False).save(folder)
        write_whole(folder / MANIFEST, manifest)
    return Built(folder)
