"""Users' regular expressions: the plan's flags and `expected.pattern`. None can hang a run."""

import re
from collections.abc import Callable, Iterable

from harness import ceilings
from harness.errors import InputError
from harness.records.plan import Flag
from harness.records.rows import Observation

_FENCE = re.compile(r"\s*(`{3,}|~{3,})")
_INLINE_CODE = re.compile(r"(?<!`)`++([^`\n]++)`++")


def check_pattern(pattern: str, where: str) -> None:
    import regex  # it has time limits, and only plans with patterns pay for its import

    try:
        regex.compile(pattern)
    except regex.error as error:
        raise InputError(f"{where}: not a regular expression ({error}); mend it") from error


def count_matches(pattern: str, text: str, *, first_only: bool = False) -> int | None:
    """None if the search ran out of time."""
    import regex

    try:
        if first_only:
            return int(bool(regex.search(pattern, text, timeout=ceilings.PATTERN_SECONDS)))
        return sum(1 for _ in regex.finditer(pattern, text, timeout=ceilings.PATTERN_SECONDS))
    except TimeoutError:
        return None


def prose_and_code(markdown: str) -> tuple[str, str]:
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


def flag_value(flag: Flag, seen: Observation, read: Callable[[str], bytes]) -> bool | int | None:
    """None where the text is missing or cut, or the search ran out of time."""
    texts: Iterable[str]
    if flag.on == "outputs":
        texts = (read(kept.sha256).decode(errors="replace") for kept in seen.outputs.values())
        cut = any(kept.cut for kept in seen.outputs.values())
    elif seen.answer is None:
        return None
    else:
        texts, cut = [prose_and_code(seen.answer)[flag.on == "code"]], seen.answer_cut
    total = 0
    for text in texts:
        found = count_matches(flag.pattern, text, first_only=not flag.count)
        if found is None:
            return None
        if found and not flag.count:
            return True
        total += found
    if cut:
        return None
    return total if flag.count else False
