"""The one walk over a folder's tree. It is safe in a folder that an agent has filled."""

import os
from collections.abc import Callable, Iterator

# An entry with its path from the top folder, as in "src/app.py".
Found = tuple[str, os.DirEntry[str]]


def _reraise(folder: str, error: OSError) -> None:
    raise error


def ignore(folder: str, error: OSError) -> None:
    """An `on_error` that passes over a folder that cannot be read."""


def walk(
    top: str | os.PathLike[str],
    enter: Callable[[str, os.DirEntry[str]], bool] | None = None,
    on_error: Callable[[str, OSError], None] = _reraise,
) -> Iterator[Found]:
    """Yields every entry under `top`. A folder comes straight after the last entry that it holds.

    No link under `top` is followed, and no entry is opened or given a `stat`. The walk does not
    recurse and has one folder open at a time, so no depth can exhaust the stack or the descriptors.

    `enter` is asked about each folder before it is read. A folder that it turns down is yielded
    without its contents. `on_error` gets the path of a folder that cannot be read, which is "" for
    `top`. If it returns, the walk goes on.
    """
    # Each folder that is waiting, and whether it has been read and only needs to be yielded.
    waiting: list[tuple[str, os.DirEntry[str] | None, bool]] = [("", None, False)]
    while waiting:
        folder, own_entry, is_read = waiting.pop()
        if own_entry and is_read:
            yield folder, own_entry
            continue
        if own_entry:
            waiting.append((folder, own_entry, True))
        prefix = f"{folder}/" if folder else ""
        try:
            with os.scandir(own_entry or top) as entries:
                for entry in entries:
                    path = prefix + entry.name
                    is_folder = entry.is_dir(follow_symlinks=False)
                    if is_folder and (enter is None or enter(path, entry)):
                        waiting.append((path, entry, False))
                    else:
                        yield path, entry
        except OSError as error:
            on_error(folder, error)
