"""What passes from one turn of a team to a later one."""

from attrs import evolve

from harness.records.lock import Lock, Tree
from harness.records.rows import Cause, Observation, Place
from harness.rules.calls.causes import THE_AGENTS_OWN
from harness.rules.trees import joined, newer_than, only

# Each turn finds the files at a later time, so no tool takes a changed one for one that it cached.
_SECONDS_A_TURN = 3600


def handed_on(seen: Observation, cause: Cause) -> str | None:
    """The digest of the scratch folder that a turn leaves to later ones, if it leaves any."""
    return seen.scratch.last if seen.scratch and seen.room and cause in THE_AGENTS_OWN else None


def in_scratch(lock: Lock, path: str) -> bool:
    return path.startswith(f"{lock.scratch}/")


def as_laid_out(lock: Lock, place: Place, folder: Tree) -> Tree:
    """To lie over a member's room, in place of whatever that has there."""
    members, name = lock.members(place.case), lock.scratch or ""
    turn = ((place.round or 1) - 1) * len(members) + members.index(place.case)
    inside = newer_than(only(folder, lambda path: in_scratch(lock, path)), turn * _SECONDS_A_TURN)
    return evolve(joined(inside, Tree(empty_folders=(name,))), removed=(name,))
