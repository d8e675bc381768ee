"""The container image of an environment: one that it names, or one built from its Dockerfile."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from attrs import evolve, frozen

from harness import ceilings
from harness.digests import sha256, sha256_json
from harness.errors import InputError
from harness.freeze.hashing import Hasher
from harness.paths import as_text, read_limited, shown
from harness.plans.plan_file import PlanFile
from harness.records.plan import Conditions, Runtime
from harness.sandbox.capture import captured
from harness.sandbox.isolation import Isolation
from harness.scrub import Scrubber
from harness.store.layout import Layout


@frozen
class Image:
    """`isolation` has no program where the environment is in no container."""

    isolation: Isolation
    dockerfile: Path | None = None
    lines: Sequence[str] = ()
    context: Path | None = None

    @property
    def tag(self) -> str:
        return str(self.isolation.runtime.image)

    def built(self) -> "Image":
        if (engine := self.isolation.program) is None:
            return self
        argv = [str(engine), "build", "--network=host", f"--tag={self.tag}"]
        with tempfile.TemporaryDirectory() as empty:
            done = subprocess.run(
                [*argv, f"--file={self.dockerfile}", str(self.context or empty)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                check=False,
            )
        if done.returncode:
            log = captured(done.stdout, Scrubber(), ceilings.MB).last_lines()
            raise InputError(f"{self.dockerfile} could not be built. Its log ends:\n\n{log}")
        return evolve(self, isolation=Isolation.find(self.isolation.runtime))


def image_for(
    file: PlanFile, name: str, runtimes: Sequence[Runtime], corpus: Path, layout: Layout
) -> Image:
    stated, runtime = file.plan.environments[name], runtimes[0]
    if stated.image:
        return Image(Isolation.find(evolve(runtime, image=stated.image)))
    if stated.dockerfile is None:
        in_container = stated.setup and runtime.isolation == "container"
        return Image(
            Isolation.find(runtime if in_container else Conditions(adapter=runtime.adapter))
        )
    path = Path(os.path.abspath(file.base / os.path.expanduser(stated.dockerfile)))
    data = read_limited(path, ceilings.PLAN_BYTES)
    # `COPY . .` must not put the answers into the image.
    is_shared = any(held.is_relative_to(path.parent) for held in (corpus, file.path))
    context = None if is_shared else path.parent
    parts = Hasher(layout.own_folders).digests(context) if context else {}
    tag = f"localhost/pinned-harness:{sha256_json([sha256(data), parts])[:32]}"
    lines = [line for line in as_text(data, shown(path)).splitlines() if line.strip()]
    return Image(Isolation.find(evolve(runtime, image=tag)), path, lines, context)
