"""The files beside a grader's script, without which it would fail right work and not say why."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from harness.base import ceilings
from harness.base.paths import user_home
from harness.processes import programs


def is_a_script(path: Path) -> bool:
    """Whether a file that a grader's command names is the user's own, and no installed program."""
    is_installed = programs.is_system(path) or programs.packages_of([path])
    return path.is_file() and not is_installed and not programs.is_native(path)


def neighbours(script: Path, hidden: Collection[Path]) -> Iterator[Path]:
    """Its folder, if that is its own. In one that holds other things, only what it names."""
    folder = script.parent

    def holds_more(path: Path) -> bool:
        private = filter(None, (*hidden, user_home()))
        return path.is_dir() and any(one.is_relative_to(path.resolve()) for one in private)

    if not holds_more(folder):
        yield folder
        return
    with suppress(OSError), script.open("rb") as file:
        text = file.read(ceilings.SMALL_BYTES).decode(errors="replace")
        words = set(re.findall(r"\w[\w.-]*", text))
        words |= {word.partition(".")[0] for word in words}
        for other in folder.iterdir():
            is_named = other.name in words or (
                other.suffix == script.suffix and other.stem in words
            )
            if is_named and not holds_more(other):
                yield other
