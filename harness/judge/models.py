"""When two model names mean the same model."""

import re

_SNAPSHOT = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{8}|(?:0[1-9]|1[0-2])[0-3]\d)|:latest")


def same_model(requested: str, observed: str) -> bool:
    """The requested name itself, or a dated snapshot of it."""
    if observed == requested:
        return True
    return observed.startswith(requested) and bool(_SNAPSHOT.fullmatch(observed, len(requested)))
