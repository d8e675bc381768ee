"""How npm distributes a CLI: a front package, and a package with the build for each platform."""

import re
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from harness.processes.platforms import this_platform
from harness.processes.programs import is_native

EXACT_VERSION = re.compile(r"\d+\.\d+\.\d+(?:-[\w.-]+)?", re.ASCII)


@frozen(kw_only=True)
class NpmPackage:
    name: str
    # What the front package calls a platform's build among its optional dependencies, best first.
    # `{os}` stands for a name such as linux, `{cpu}` for one such as x64, and `{libc}` for `musl`
    # or nothing. With none, the front package is the build for every platform.
    builds: tuple[str, ...]
    musl: str = "-musl"
    # A glob for the program in a build.
    program: str

    def builds_for(self, platform: str) -> list[str]:
        os, cpu, *on_musl = platform.split("-")
        libc = self.musl if on_musl else ""
        return [name.format(os=os, cpu=cpu, libc=libc) for name in self.builds]

    def program_in(self, build: Path) -> Path | None:
        return next((path for path in sorted(build.glob(self.program)) if path.is_file()), None)

    def behind(self, found: Path) -> Path:
        """The real program, where npm has installed a launcher or a stub that stands for it.

        A launcher is the same file in many versions. A stub is left where install scripts are off.
        """
        program = found.resolve()
        if is_native(program):
            return program
        builds = filter(None, map(self.program_in, self._builds_beside(program)))
        return next((path.resolve() for path in builds), program)

    def _builds_beside(self, launcher: Path) -> Iterator[Path]:
        front = next((above for above in launcher.parents if above.match(self.name)), None)
        if front is None:
            return
        for name in self.builds_for(this_platform()):
            yield front / "node_modules" / name
            yield front.parents[self.name.count("/")] / name


@frozen(kw_only=True)
class Companion:
    """A program that a CLI would download as it runs. `install` fetches it beforehand."""

    package: NpmPackage
    version: str
