"""Go, with modules."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping

from harness.tools.importers.toolchains.base import OWN_BIN, Folder, Toolchain, Way

_LINK = f'mkdir -p {OWN_BIN} && ln -s "$(go env GOROOT)"/bin/go* {OWN_BIN}'
# A call starts with an empty cache, and would take half a minute to compile the standard library.
_COMPILE = (
    'GOCACHE="$HARNESS_ENV/go-build" go build testing/internal/testdeps '
    "$(go list -e -deps -test -f '{{if .Standard}}{{.ImportPath}}{{end}}' ./... | grep -v ' ')"
)
_TEST = 'cp -R "$HARNESS_ENV/go-build" "$HOME" && GOCACHE="$HOME/go-build" go test -vet=off ./...'
_TEST_FUNCTION = re.compile(r"^func ((?:Test|Example|Fuzz)\w*)\(", re.MULTILINE)


class Go(Toolchain):
    program = "go"
    suffixes = (".go",)
    manifests = ("go.mod", "go.sum")

    def is_project(self, folder: Folder) -> bool:
        return "go.mod" in folder.names

    def tools(self, folder: Folder) -> tuple[str, ...]:
        return (_LINK,)

    def variables(self, folder: Folder) -> dict[str, str]:
        return {"GOMODCACHE": "$HARNESS_ENV/go-modules", "GOFLAGS": "-modcacherw"}

    def ways(self, folder: Folder) -> Iterator[Way]:
        download = () if "vendor" in folder.names else ("go mod download",)
        inputs = tuple(name for name in self.manifests if name in folder.names)
        yield Way(title="Go", install=(*download, _COMPILE), inputs=inputs, test=_TEST)

    def narrowed(self, command: str, tests: Mapping[str, str]) -> str | None:
        names = sorted({name for text in tests.values() for name in _TEST_FUNCTION.findall(text)})
        return _for_packages(command, tests, "-run", f"^({'|'.join(names)})$") if names else None

    def in_context(self, command: str, tests: Mapping[str, str]) -> str | None:
        return _for_packages(command, tests)


def _for_packages(command: str, paths: Iterable[str], *options: str) -> str | None:
    packages = {f"./{posixpath.dirname(path)}" for path in paths if path.endswith("_test.go")}
    if not (packages and re.search(r"\bgo test [^;&|]*\./\.\.\.$", command)):
        return None
    return command.removesuffix("./...") + shlex.join((*options, *sorted(packages)))
