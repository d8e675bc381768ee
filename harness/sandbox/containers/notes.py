"""What the user's store remembers about an engine's images and volumes. All works without it."""

from contextlib import suppress
from pathlib import Path

import platformdirs

from harness.base.disk import write_whole
from harness.base.paths import user_folder


def folder_of(kind: str) -> Path | None:
    """None if the store cannot be written."""
    if data := user_folder(platformdirs.user_data_path):
        with suppress(OSError):
            (data / kind).mkdir(parents=True, exist_ok=True)
            return data / kind
    return None


def noted(kind: str, name: str) -> str | None:
    if data := user_folder(platformdirs.user_data_path):
        with suppress(OSError):
            return (data / kind / name).read_text()
    return None


def note(kind: str, name: str, content: bytes) -> None:
    if folder := folder_of(kind):
        with suppress(OSError):
            write_whole(folder / name, content)
