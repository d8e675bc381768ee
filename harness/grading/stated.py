"""Reading the score that a grader wrote. The agent's code may have written it, too."""

import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness.base import ceilings
from harness.grading.suites.reports import read_plain

_MOST_SCORES = 100


def stated_scores(folder: str, name: str, scrub: Callable[[str], str]) -> dict[str, float] | None:
    """One number is the score itself. Of an object, only the numbers are kept."""
    with suppress(ValueError, RecursionError):
        data = read_plain(Path(os.path.realpath(folder), name), ceilings.MB) or b""
        is_object = data.lstrip().startswith(b"{")
        stated = json.loads(data, parse_int=float) if is_object else {"score": float(data)}
        names = sorted(stated, key=lambda name: name != "score")[:_MOST_SCORES]
        return {
            scrub(name)[:200]: stated[name]
            for name in names
            if isinstance(stated[name], float) and math.isfinite(stated[name])
        }
    return None


def stated_rewards(name: str, text: str, scrub: Callable[[str], str]) -> dict[str, float] | None:
    """As Harbor reads them: a JSON object of numbers alone, or a text file with one number."""
    with suppress(ValueError, RecursionError, OverflowError):
        stated = json.loads(text) if name.endswith(".json") else {"reward": float(text)}
        if isinstance(stated, dict) and len(stated) <= _MOST_SCORES:
            numbers = {
                scrub(part)[:200]: float(value)
                for part, value in stated.items()
                if isinstance(value, int | float) and math.isfinite(value)
            }
            return numbers if len(numbers) == len(stated) else None
    return None
