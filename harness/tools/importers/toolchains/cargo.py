"""Rust, with Cargo."""

import re
import shlex
from collections.abc import Iterator, Mapping

from harness.tools.importers.toolchains.base import OWN_BIN, Folder, Toolchain, Way

_LINK = (
    f'mkdir -p {OWN_BIN} && bin="$(rustc --print sysroot)/bin" && '
    f'ln -s "$bin/cargo" "$bin/rustc" "$bin/rustdoc" {OWN_BIN}'
)
# The user's own CARGO_HOME has their mirrors. Ours has only the setting that leads to the copies.
_VENDOR = (
    'mkdir "$HARNESS_ENV/cargo" && env -u CARGO_HOME cargo vendor --respect-source-config '
    '"$HARNESS_ENV/crates" > "$HARNESS_ENV/cargo/config.toml"'
)
_TARGET = re.compile(r"(?:^|/)tests/([\w-]+)(?:/main)?\.rs$")


class Cargo(Toolchain):
    program = "cargo"
    suffixes = (".rs",)
    manifests = ("Cargo.toml", "Cargo.lock")

    def is_project(self, folder: Folder) -> bool:
        return "Cargo.toml" in folder.names

    def tools(self, folder: Folder) -> tuple[str, ...]:
        return (_LINK,)

    def ways(self, folder: Folder) -> Iterator[Way]:
        yield Way(
            title="Cargo",
            install=(_VENDOR,),
            inputs=("Cargo.lock",) if "Cargo.lock" in folder.names else ("**/Cargo.toml",),
            test="cargo test --workspace",
            env={"CARGO_HOME": "$HARNESS_ENV/cargo"},
        )

    def narrowed(self, command: str, tests: Mapping[str, str]) -> str | None:
        targets = sorted({found[1] for found in map(_TARGET.search, tests) if found})
        if not (targets and re.search(r"\bcargo test(?: --?\w\S*)*$", command)):
            return None
        return f"{command} {shlex.join(word for one in targets for word in ('--test', one))}"
