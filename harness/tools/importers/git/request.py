"""What the user asked of `import git`."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from attrs import frozen

USUAL_CASES = 100


@frozen(kw_only=True)
class Commands:
    """The options that take the place of what the import would work out."""

    test: str | None = None
    setup: tuple[str, ...] | None = None
    inputs: tuple[str, ...] = ()
    junit: str | None = None
    without: tuple[str, ...] = ()
    seconds: float = 600


@frozen(kw_only=True)
class Request:
    """`harness import git --help` explains each field."""

    repository: Path
    fixes: Sequence[str]
    last: int | None
    since: date | None
    commands: Commands


def name_for(repository: Path) -> str:
    """The folder's name, as a study may have it."""
    name = repository.resolve().name.removesuffix(".git")
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("._-")[:80] or "repository"
