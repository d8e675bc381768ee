"""Unified diffs: making one from two texts, and measuring one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

_CONTEXT = 3
# Past about so many comparisons, all between the first change and the last is one replacement.
_MOST_WORK = 20_000_000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")

# What to do, and the lines of the old text and of the new that it is done with.
_Edit = tuple[str, int, int, int, int]


def line_counts(diff: str) -> tuple[int, int]:
    """How many lines the diff of one file adds, and how many it removes."""
    _, _, body = f"\n{diff}".partition("\n@@ ")
    return body.count("\n+"), body.count("\n-")


def line_endings(text: str) -> str | None:
    """One of "LF", "CRLF", "CR" or "mixed". A text with no line ending has None."""
    both = text.count("\r\n")
    counts = {"CRLF": both, "LF": text.count("\n") - both, "CR": text.count("\r") - both}
    used = [name for name, count in counts.items() if count]
    return "mixed" if len(used) > 1 else next(iter(used), None)


def hunks(before: str, after: str) -> str:
    """The difference between two texts, in the unified form that `git apply` takes."""
    old, new = _LINE.findall(before), _LINE.findall(after)
    return "".join(line for group in _groups(old, new) for line in _hunk(group, old, new))


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many lines the two have in common at their start."""
    pairs = zip(one, other, strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _groups(old: list[str], new: list[str]) -> Iterator[list[_Edit]]:
    """Only the part between the shared start and the shared end is searched."""
    if old == new:
        return
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    start, spare = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    first, second = old[start : len(old) - spare], new[start : len(new) - spare]
    if _work(first, second) > _MOST_WORK:
        ends = len(old) - tail, len(new) - tail
        yield [
            ("equal", start, head, start, head),
            ("replace", head, ends[0], head, ends[1]),
            ("equal", ends[0], len(old) - spare, ends[1], len(new) - spare),
        ]
        return
    edits = SequenceMatcher(None, first, second).get_grouped_opcodes(_CONTEXT)
    for group in edits:
        yield [(kind, a + start, b + start, c + start, d + start) for kind, a, b, c, d in group]


def _work(old: Sequence[str], new: Sequence[str]) -> int:
    """difflib skips the commonest lines, pairs up all others, and does so again at each change."""
    first, second = Counter(old), Counter(new)
    common = len(new) // 100 + 1
    pairs = sum(count * first[line] for line, count in second.items() if count <= common)
    changes = min((first - second).total(), (second - first).total())
    return pairs * (1 + changes // 4)


def _hunk(group: list[_Edit], old: list[str], new: list[str]) -> Iterator[str]:
    def span(start: int, end: int) -> str:
        """Lines count from 1, and an empty span names the line before it."""
        first = start + 1 if end > start else start
        return f"{first},{end - start}"

    yield f"@@ -{span(group[0][1], group[-1][2])} +{span(group[0][3], group[-1][4])} @@\n"
    for kind, old_start, old_end, new_start, new_end in group:
        if kind == "equal":
            marked = [f" {line}" for line in old[old_start:old_end]]
        else:
            marked = [f"-{line}" for line in old[old_start:old_end]]
            marked += [f"+{line}" for line in new[new_start:new_end]]
        for line in marked:
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
