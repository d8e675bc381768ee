"""`turns-v1`: what a member found in the scratch folder, changed there, and carried over."""

from collections.abc import Iterator, Mapping
from itertools import chain

from attrs import Factory, define

from harness.errors import EvidenceError
from harness.judge.authors import Author, Authorship, Folder, WrittenFile, telling_lines
from harness.judge.hand_overs import handed_on, in_scratch
from harness.judge.rules import Rule
from harness.judge.rules.files_v1 import INSTALLED
from harness.judge.run_files import RunFiles
from harness.judge.shared_lines import LineSearch, lines_of
from harness.judge.trees import folders_above, link_target
from harness.records.lock import Lock, Tree
from harness.records.rows import Call, Cause, Observation, Place, Row, Scratch
from harness.records.turns import Carried, Change, Found, Turn

# A larger file is data, and is not searched as a member's work.
_WORK_BYTES = 1_000_000


@define
class _History:
    """Of one scratch folder. Its turns are read only when asked for, as they may be withheld."""

    members_left: int
    authorship: Authorship | None = None
    unread: list[tuple[Author, str]] = Factory(list)


class Turns(Rule):
    def __init__(self, lock: Lock, run_files: RunFiles) -> None:
        super().__init__(lock, run_files)
        self._histories: dict[object, _History] = {}

    def of(self, call: Call, seen: Observation, cause: Cause) -> Turn | None:
        if (scratch := seen.scratch) is None:
            return None
        if self.lock.parent:  # a replay does not keep the order of the turns
            return self.run_files.parent.row(call.call).turn
        folder, left = self._folder(call), self._files_of(scratch.last)
        room = self.run_files.first_room(call.case, call.arm, seen.room) if seen.room else None
        if room and not self._is_as_in(room, left):
            raise EvidenceError(f"call {call.call}: its scratch folder did not end as its room did")
        return Turn(
            found={path: self._found(call, seen, scratch, path, f) for path, f in folder.items()},
            changes=dict(_changes(folder, left)),
            handed_on=handed_on(seen, cause) is not None,
            carried=tuple(self._carried(call, seen, folder, room)) if room else None,
        )

    def enter(self, row: Row) -> None:
        history = self._history(row)
        if digest := handed_on(row, row.cause):
            history.unread.append((Author(row.case, row.call), digest))
        history.members_left -= row.counted
        if not history.members_left:
            del self._histories[self._sharers(row), row.arm, row.repeat]

    def _sharers(self, place: Place) -> tuple[str, ...]:
        is_shared = self.lock.arms[place.arm].scratchpad == "shared"
        return self.lock.members(place.case) if is_shared else (place.case,)

    def _history(self, place: Place) -> _History:
        sharers = self._sharers(place)
        return self._histories.setdefault(
            (sharers, place.arm, place.repeat), _History(len(sharers))
        )

    def _folder(self, call: Call) -> Folder:
        history = self._history(call)
        if history.authorship is None:
            artifact, seeded = self.lock.arms[call.arm].artifact, Authorship(self.run_files.read)
            seeded.take({artifact.path: artifact.entry.sha256} if artifact else {}, Author())
            history.authorship = seeded
        while history.unread:
            author, digest = history.unread[0]
            history.authorship.take(self._files_of(digest), author)
            del history.unread[0]
        return history.authorship.folder

    def _files_of(self, digest: str) -> dict[str, str]:
        return self._in_scratch(self.run_files.tree(digest))

    def _in_scratch(self, tree: Tree) -> dict[str, str]:
        return {path: e.sha256 for path, e in tree.files.items() if in_scratch(self.lock, path)}

    def _is_as_in(self, room: Tree, left: Mapping[str, str]) -> bool:
        """A stored room may lack ignored files, and spells its own path in another way."""
        stored, unlike = self._in_scratch(room), {*room.left_out, *room.relocated}
        return all(
            stored.get(path) == left.get(path)
            or not unlike.isdisjoint((path, *folders_above(path)))
            for path in chain(stored, left)
        )

    def _found(
        self, call: Call, seen: Observation, scratch: Scratch, path: str, file: WrittenFile
    ) -> Found:
        cases, read = {author.case for author in file.authors.values()}, seen.reads.get(path)
        is_known = read and read.read and "reads" not in self.lock.arms[call.arm].unseen
        # Any request holds an empty text, and none can hold a file that is not UTF-8.
        is_text = all(line and "\ufffd" not in line for line in file.authors)
        return Found(
            authors=tuple(case for case in self.lock.members(call.case) if case in cases),
            seeded=None in cases,
            listed=None if scratch.listed_files is None else path in scratch.listed_files,
            read_whole=read.is_whole if read and is_known else None,
            sent=read.sent if read and is_text else None,
        )

    def _carried(
        self, call: Call, seen: Observation, folder: Folder, room: Tree
    ) -> Iterator[Carried]:
        others = {line: by for line, by in telling_lines(folder).items() if by.case != call.case}
        if not others:
            return
        search, before = LineSearch(others), self.run_files.room_of(call)
        in_work = {path: search.found_in(new) for path, new in self._new_lines(before, room)}
        in_answer = search.found_in(lines_of((seen.answer or "").encode(errors="replace")))
        carried = self._not_its_own(call, before, in_answer.union(*in_work.values()))
        for path, file in folder.items():
            if carried.isdisjoint(file.authors):
                continue
            by_author: dict[Author, dict[str, int]] = {}
            for number, line in enumerate(self._lines(file.sha256), 1):
                if line in carried:
                    carried.remove(line)  # so that a line which stands twice counts once
                    by_author.setdefault(others[line], {})[line] = number
            for author, lines in by_author.items():
                yield Carried(
                    path=path,
                    lines=tuple(lines.values()),
                    author=author.case,
                    call=author.call,
                    into=tuple(
                        sorted(p for p, held in in_work.items() if not held.isdisjoint(lines))
                    ),
                    in_answer=not in_answer.isdisjoint(lines),
                )

    def _new_lines(self, before: Tree, room: Tree) -> Iterator[tuple[str, set[str]]]:
        linked = {
            path: entry
            for path, target in room.links.items()
            if target != before.links.get(path)
            and (entry := room.files.get(link_target(path, target)))
        }
        for path, entry in (room.files | linked).items():
            was = before.files.get(path)
            is_work = entry.bytes <= _WORK_BYTES and INSTALLED.isdisjoint(path.split("/"))
            if is_work and not in_scratch(self.lock, path) and (was and was.sha256) != entry.sha256:
                yield (
                    path,
                    set(self._lines(entry.sha256)).difference(
                        self._lines(was.sha256) if was else ()
                    ),
                )

    def _not_its_own(self, call: Call, before: Tree, lines: set[str]) -> set[str]:
        """Less those in its prompt, in its case's files, or in its room as the turn began."""
        if not lines:
            return lines
        own = (
            entry.sha256
            for tree in (self.run_files.first_room(call.case, call.arm), before)
            for path, entry in tree.files.items()
            if not (in_scratch(self.lock, path) or path.startswith(".git/"))
        )
        search = LineSearch(frozenset(lines))
        for digest in dict.fromkeys(chain([self.lock.prompts[call.case][call.arm]], own)):
            lines -= search.found_in(set(self._lines(digest)))
            if not lines:
                break
        return lines - search.found_in(self.lock.round_notices)

    def _lines(self, digest: str) -> list[str]:
        return lines_of(self.run_files.read(digest))


def _changes(folder: Folder, left: Mapping[str, str]) -> Iterator[tuple[str, Change]]:
    for path in sorted({*folder, *left}):
        if path not in left:
            yield path, "deleted"
        elif path not in folder:
            yield path, "wrote"
        elif folder[path].sha256 != left[path]:
            yield path, "changed"


RULE = Turns
