"""Making a call's room: the case's tree, what set-up left, its commit, and earlier work."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from attrs import frozen

from harness.records.lock import Tree
from harness.rooms.commits import KeptCommits, ignored_by
from harness.rooms.environments import Surroundings, stamp
from harness.rooms.folders import Staged, as_staged, lay_over, remove, stage
from harness.rules.run_files import Chunks, RunFiles
from harness.rules.trees import applied, difference, joined, only, overlaid


@frozen(kw_only=True)
class Recipe:
    start: Tree
    # What an earlier call left, as it is stored.
    left: Tree | None = None
    # Files to put on top, as those of a reference solution or a team's scratch folder.
    top: Tree | None = None
    is_repository: bool = False
    environment: str | None = None
    # What the case and the arm take away, which a sandbox with its own files must do too.
    removed: tuple[str, ...] = ()

    @classmethod
    def of(cls, run_files: RunFiles, case: str, arm: str, left: str | None = None) -> "Recipe":
        stated, top = run_files.lock.start_of(case), run_files.lock.arms[arm].files
        removed = (file.path for file in run_files.case(case).files_in(arm) if file.remove)
        return cls(
            start=run_files.first_room(case, arm),
            left=run_files.tree(left) if left else None,
            is_repository=stated.repository is not None,
            environment=stated.environment,
            removed=(*removed, *(top.removed if top else ())),
        )


class Room(NamedTuple):
    path: str
    recipe: Recipe
    around: Surroundings
    # The start, with what set-up left and with `.git`. No run stores either of those.
    full_start: Tree
    staged: Staged
    # How the call's own copy of the environment stood.
    env_stamp: str | None
    chunks: Chunks

    def as_stored(self, tree: Tree) -> Tree:
        if self.recipe.is_repository or self.around.built or self.around.is_a_copy:
            return difference(self.full_start, tree)
        return tree

    @property
    def has_ignore_rules(self) -> bool:
        return any(path.endswith(".gitignore") for path in self.recipe.start.files)

    def ignored(self, paths: Collection[str]) -> list[str]:
        return ignored_by(self.recipe.start, self.chunks, self.around.folder, paths)

    def restore_environment(self) -> None:
        """Give the grader what was pinned, whatever the agent did to its own copy."""
        if self.env_stamp and stamp(self.around.env_folder) != self.env_stamp:
            remove(self.around.env_folder)
            _copy_environment(self.around)


def _copy_environment(around: Surroundings) -> None:
    assert around.built is not None
    stage(around.env_folder, around.built.manifest.env, around.built.chunks, around.folder)


class Rooms:
    def __init__(self, scratch: str) -> None:
        self._commits = KeptCommits(scratch)

    def make(self, recipe: Recipe, around: Surroundings, blobs: Chunks) -> Room:
        built, left, path = around.built, recipe.left, around.room_here

        def chunks(digest: str) -> Iterable[bytes]:
            return built.chunks(digest) if built and built.has(digest) else blobs(digest)

        env_stamp = None
        if built and around.has_fixed_paths:
            built.verify_env()
        elif built:
            _copy_environment(around)
            env_stamp = stamp(around.env_folder)
        tree = start = built.added_to(recipe.start) if built else recipe.start
        if left and not left.from_start:
            tree = left
            stage(path, left, chunks, around.real_folder)
        elif recipe.is_repository:
            tracked = only(start, recipe.start.has) if built else start
            tree = start = joined(start, self._commits.stage(path, start, tracked, chunks, around))
        else:
            stage(path, start, chunks, around.real_folder)
        if left and left.from_start:
            lay_over(path, left, chunks, around.real_folder)
            tree = applied(start, left)
        if recipe.top:
            lay_over(path, recipe.top, chunks, None)
            tree = overlaid(tree, recipe.top)
        return Room(path, recipe, around, start, as_staged(path, tree), env_stamp, chunks)
