"""`files-v1`: facts about what a call left in its room and its scratch folder."""

from collections.abc import Mapping
from typing import NamedTuple

from attrs import evolve

from harness.errors import EvidenceError
from harness.judge.globs import Globs
from harness.judge.rules import Rule
from harness.records.lock import Entry, Tree
from harness.records.rows import Call, Observation, Output, Scratch

_USUAL_TESTS = ("**/test_*", "**/test.*", "**/*_test.*", "**/*.test.*", "**/tests", "**/test")


class FileFacts(NamedTuple):
    outputs: dict[str, Output]
    scratch: Scratch | None
    unchanged: bool | None
    tests_changed: bool | None


class Files(Rule):
    def of(self, call: Call, seen: Observation) -> FileFacts:
        if not (seen.outputs or seen.room or seen.scratch):
            return FileFacts({}, None, None, None)
        first = self.run_files.first_room(call.case, call.arm, call.input).files
        last = self.run_files.tree(seen.room) if seen.room else None
        outputs = seen.outputs
        # How a project's own folder began is not stored, so there the runner's word stands.
        if self.lock.arms[call.arm].runtime.room == "fresh":
            outputs = {
                path: evolve(kept, unchanged=not kept.cut and _digest(first, path) == kept.sha256)
                for path, kept in outputs.items()
            }
        return FileFacts(
            outputs=outputs,
            scratch=seen.scratch and self._scratch(call, seen, seen.scratch, first),
            unchanged=self._unchanged(first, outputs, last),
            tests_changed=self._tests_changed(call, last) if last else None,
        )

    def _unchanged(
        self, first: Mapping[str, Entry], outputs: Mapping[str, Output], last: Tree | None
    ) -> bool | None:
        if last and not self.lock.keep.outputs:
            return first == last.files
        if not (outputs or last):
            return None
        before = set(filter(Globs(self.lock.keep.outputs).match, first))
        return before <= set(outputs) and all(kept.unchanged for kept in outputs.values())

    def _scratch(
        self, call: Call, seen: Observation, scratch: Scratch, room: Mapping[str, Entry]
    ) -> Scratch:
        first = self.run_files.tree(scratch.first).files
        if first != {
            p: entry for p, entry in room.items() if p.startswith(f"{self.lock.scratch}/")
        }:
            raise EvidenceError(
                f"call {call.call}: its scratch folder did not begin as its room did"
            )
        path = self.lock.artifact_path(call.arm)
        was, now = (
            _digest(files, path) for files in (first, self.run_files.tree(scratch.last).files)
        )
        read = seen.reads.get(path or "")
        whole = bool(read and read.read == "confirmed" and read.sent is not False)
        return evolve(
            scratch,
            artifact=path,
            present=was is not None,
            read_whole=None if "reads" in self.lock.arms[call.arm].unseen else whole,
            written=was != now,
        )

    def _tests_changed(self, call: Call, last: Tree) -> bool | None:
        if (grader := self.run_files.case(call.case).grader) is None:
            return None
        seed = self.run_files.first_room(call.case, call.arm).files
        tests = {
            *filter(Globs(grader.tests or _USUAL_TESTS).match, seed),
            *filter(Globs(["**/conftest.py"]).match, last.files),
            *self.run_files.entries(grader.files),
        }
        before = {path: seed[path].sha256 for path in tests if path in seed}
        return before != {path: last.files[path].sha256 for path in tests if path in last.files}


def _digest(files: Mapping[str, Entry], path: str | None) -> str | None:
    return files[path].sha256 if path is not None and path in files else None


RULE = Files
