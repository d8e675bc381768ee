"""`flags-v1`: searching what a call kept or said for the plan's patterns."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from harness.records.codec import decode
from harness.records.plan import Flag
from harness.records.rows import Observation
from harness.records.trajectory import Trajectory
from harness.rules.patterns import Searches
from harness.rules.revisions import Rule

_FENCE = re.compile(r"\s*(`{3,}|~{3,})")
_INLINE_CODE = re.compile(r"(?<!`)`++([^`\n]++)`++")


class FlagValues(NamedTuple):
    flags: dict[str, bool | int | None]


class Flags(Rule):
    def of(self, seen: Observation, searches: Searches) -> FlagValues:
        return FlagValues({name: self._value(name, seen, searches) for name in self.lock.flags})

    def _value(self, name: str, seen: Observation, searches: Searches) -> bool | int | None:
        """A flag's value. None where the text is missing or cut, or the search ran out of time."""
        flag = self.lock.flags[name]
        texts, cut = self._texts(flag, seen)
        total = 0
        for text in texts:
            found = searches.count(f"flag:{name}", flag.pattern, text, first_only=not flag.count)
            if found is None:
                return None
            if found and not flag.count:
                return True
            total += found
        if cut:
            return None
        return total if flag.count else False

    def _texts(self, flag: Flag, seen: Observation) -> tuple[Iterable[str], bool]:
        """The texts that a flag is on, and whether a part of them is missing."""
        if flag.on == "outputs":
            outputs = seen.outputs.values()
            texts = (self.run_files.read(kept.sha256).decode(errors="replace") for kept in outputs)
            return texts, any(kept.cut for kept in outputs)
        if flag.on == "messages" and seen.trajectory:
            return self._messages(seen, seen.trajectory)
        if flag.on == "messages" or seen.answer is None:
            return [], True
        prose, code = _prose_and_code(seen.answer)
        return [code if flag.on == "code" else prose], seen.answer_cut

    def _messages(self, seen: Observation, digest: str) -> tuple[list[str], bool]:
        """The prose of all that the agent said."""
        steps = decode(Trajectory, self.run_files.read(digest), f"blobs/{digest}").steps
        said = [step.text or "" for step in steps if step.kind == "message"]
        cut = any(step.kind == "gap" or (step.kind == "message" and step.cut) for step in steps)
        if seen.answer and not said:
            said, cut = [seen.answer], cut or seen.answer_cut
        return [_prose_and_code(text)[0] for text in said], cut


def _prose_and_code(markdown: str) -> tuple[str, str]:
    prose: list[str] = []
    code: list[str] = []
    fence = None
    for line in markdown.split("\n"):
        opened = _FENCE.match(line)
        if fence is None and opened and "`" not in line[opened.end() :]:
            fence = opened[1]
        elif fence is None:
            code += _INLINE_CODE.findall(line)
            prose.append(_INLINE_CODE.sub(" ", line))
        elif opened and opened[1].startswith(fence) and not line[opened.end() :].strip():
            fence = None
        else:
            code.append(line)
    return "\n".join(prose), "\n".join(code)
