"""Telling which pinned files a run must not store. People pin files that they would not publish."""

import re
from pathlib import Path, PurePath

from harness.scrub import Scrubber, url_credentials

_SCRIPT_ENDINGS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl")
_HIDDEN = re.compile(r"\.(?!git(?:ignore|attributes|keep)$|python-version$|editorconfig$)[^.].*")
_PRIVATE_NAME = re.compile(
    r"auth\.json|.*\.(?:env|key|p12|pfx)"
    r"|(?:.*[._-])?(?:secret|credential|password|token|key)s?(?:\.(?:json|txt|toml|ya?ml|ini))?",
    re.IGNORECASE,
)
_KEY = re.compile(
    rb"PRIVATE KEY-----|\b(?:sk-[\w-]{32,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|hf_\w{30,}"
    rb"|AKIA[A-Z0-9]{16}|AIza[\w-]{35}|xox[bap]-[\w-]{20,})"
)


def is_script(path: Path, data: bytes) -> bool:
    return data.startswith(b"#!") or path.suffix in _SCRIPT_ENDINGS


def has_private_name(path: PurePath, *, script: bool) -> bool:
    """`path` is from the project's folder. A script may well be called `count-tokens`."""
    named = path.parts[:-1] if script else path.parts
    return any(map(_HIDDEN.fullmatch, path.parts)) or any(map(_PRIVATE_NAME.fullmatch, named))


def secrets_in(data: bytes) -> list[str]:
    """What has the shape of a key, and the credentials in any address."""
    words = re.sub(r"[\"'`\\]", " ", data.decode(errors="replace"))
    return [*(key.decode() for key in _KEY.findall(data)), *url_credentials(words)]


def holds_a_secret(data: bytes, scrubber: Scrubber) -> bool:
    return scrubber.finds(data) or bool(secrets_in(data))
