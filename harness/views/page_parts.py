"""The page's data, split into scripts that it loads as they are needed."""

import json
from pathlib import Path

from harness.base.disk import write_whole

# The number of a part, and a place in it.
Reference = tuple[int, int]
_FOLDER = "trials"
_PART_CHARACTERS = 2_000_000


class Parts:
    """The page holds only the last part, and loads each other when it needs that."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / _FOLDER
        self.number, self._size = 0, 0
        self._values: list[str] = []
        for earlier in self._folder.glob("part-*.js"):
            earlier.unlink()

    @property
    def last(self) -> str:
        return f"[{','.join(self._values)}]"

    def put(self, value: object) -> Reference:
        self._values.append(as_script(value))
        self._size += len(self._values[-1])
        reference = self.number, len(self._values) - 1
        if self._size > _PART_CHARACTERS:
            self._folder.mkdir(exist_ok=True)
            script = f"receivePart({self.number}, {self.last});\n".encode()
            write_whole(self._folder / f"part-{self.number}.js", script, sync=False)
            self.number, self._size, self._values = self.number + 1, 0, []
        return reference


def as_script(value: object) -> str:
    """JSON that cannot end the element that holds it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
