"""When two model names mean the same model."""

import re
from collections.abc import Iterable, Sequence

_SNAPSHOT = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{8}|(?:0[1-9]|1[0-2])[0-3]\d)|:latest")
# A runtime's own mark for a larger context window, as in `NAME[1m]`. No provider sees it.
_WINDOW = re.compile(r"\[\d+[km]\]$", re.IGNORECASE)


def without_window(name: str) -> str:
    return _WINDOW.sub("", name)


def same_model(requested: str, observed: str) -> bool:
    """The requested name itself, or a dated snapshot of it."""
    if observed == requested:
        return True
    requested, observed = without_window(requested), without_window(observed)
    rest = observed.removeprefix(requested)
    return observed.startswith(requested) and (not rest or bool(_SNAPSHOT.fullmatch(rest)))


def unknown_name(
    requested: str | None, served_as: Sequence[str], seen: Iterable[str]
) -> str | None:
    """The first of the names seen that is not the requested model's."""
    if requested is None:
        return None
    known = (requested, *served_as)
    return next((name for name in seen if not any(same_model(own, name) for own in known)), None)


def answered_instead(requested: str | None, other: str) -> str:
    return f"{requested} was requested, but {other} answered"
