"""The names of platforms, as npm spells them: `linux-x64`, `linux-arm64-musl`, `darwin-arm64`."""

import platform
import sys
from functools import cache
from pathlib import Path

SYSTEM: str = sys.platform
_PROCESSORS = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}
PLATFORMS = (
    *("linux-x64", "linux-x64-musl", "linux-arm64", "linux-arm64-musl"),
    *("darwin-x64", "darwin-arm64"),
)


def platform_named(system: str, processor: str, *, is_musl: bool = False) -> str:
    name = f"{system}-{_PROCESSORS.get(processor, processor)}"
    return f"{name}-musl" if is_musl else name


@cache
def this_platform() -> str:
    # A glibc system may have musl's loader too, for other programs.
    is_musl = platform.libc_ver()[0] != "glibc" and any(Path("/lib").glob("ld-musl-*"))
    return platform_named(SYSTEM, platform.machine(), is_musl=is_musl)
