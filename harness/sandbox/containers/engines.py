"""Speaking to Podman or Docker."""

import os
import re
import resource
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from harness.processes import programs
from harness.sandbox.base import OWN
from harness.sandbox.mounts import Mount

_HOST = f"{OWN}/host"
_LABEL = "pinned-harness.run"
_MOST_FILES = 1 << 20


def free_bytes(engine: Path) -> int | None:
    """The free space on the disk that holds the images, if this machine can see that disk."""
    field = "{{.DockerRootDir}}" if engine.name == "docker" else "{{.Store.GraphRoot}}"
    folder = ask([str(engine), "info", "--format", field]).strip()
    return shutil.disk_usage(folder).free if os.path.isdir(folder) else None


def run_command(engine: Path, marker: str, mounts: Iterable[Mount]) -> tuple[list[str], list[str]]:
    """The start of every `run` command, and the command that removes its container."""
    name = f"harness-{marker}{os.urandom(4).hex()}"
    argv = [str(engine), "run", f"--name={name}", "--rm", "--interactive", "--pull=never"]
    argv += [f"--label={_LABEL}={marker.partition('-')[0]}", "--log-driver=none"]
    # Labelling the volumes for SELinux would relabel the host's own Python and libraries.
    argv += ["--security-opt=label=disable"]
    if engine.name == "docker":
        # It would copy in the proxies of its configuration, with their passwords.
        proxies = [f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "all", "no")]
        argv += [f"--env={proxy}=" for proxy in (*proxies, *map(str.upper, proxies))]
    else:
        argv += ["--http-proxy=false", *_runtime()]
    python = [Mount(path, _HOST + path) for path in python_in_container()[1]]
    argv += map(_mount_option, (*python, *mounts))
    return argv, [*_remove(engine), name]


def _mount_option(mount: Mount) -> str:
    source, target, writable = mount
    if ":" not in source + target:
        return f"--volume={source}:{target}:{'rw' if writable else 'ro'}"
    # That option cannot take a colon in a path. This one is a line of CSV.
    fields = ["type=bind", f"source={source}", f"target={target}"]
    if not writable:
        fields.append("readonly")
    return "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)


def process_limit(engine: Path, processes: int) -> list[str]:
    """No `nproc` for Docker, which counts it over all of the user's processes on the host."""
    own = [] if engine.name == "docker" else [f"--ulimit=nproc={processes}:{processes}"]
    return [f"--pids-limit={processes}", *own]


def file_limit(engine: Path) -> list[str]:
    """Podman would ask for more than some machines allow."""
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], _MOST_FILES)
    return [] if engine.name == "docker" else [f"--ulimit=nofile={most}:{most}"]


def build_command(engine: Path) -> list[str]:
    argv = [str(engine), "build", "--network=host", "--force-rm", *file_limit(engine)]
    if engine.name != "docker":  # Podman's own format has no place for a Dockerfile's SHELL
        argv += ["--format=docker", "--ulimit=nproc=8192:8192", *_runtime()]
    return argv


@cache
def as_the_user(engine: Path) -> list[str]:
    """The options that make the user the owner of the files which a container writes."""
    if engine.name != "docker":
        return []
    # Under rootless Docker the container's root is the user, and any other id is a stranger.
    rootless = "rootless" in ask([str(engine), "info", "--format", "{{.SecurityOptions}}"])
    return ["--user=0:0" if rootless else f"--user={os.getuid()}:{os.getgid()}"]


def remove_containers(engine: Path, run_marker: str) -> None:
    listed = ask([str(engine), "ps", "--all", "--quiet", f"--filter=label={_LABEL}={run_marker}"])
    if listed.split():
        ask([*_remove(engine), *listed.split()])


def _runtime() -> list[str]:
    return ["--runtime=runc"] if shutil.which("runc") else []  # crun fails on hybrid cgroups


def _remove(engine: Path) -> list[str]:
    at_once = ["--time=0"] if engine.name == "podman" else []
    return [str(engine), "rm", "--force", "--volumes", *at_once]


def ask(argv: list[str]) -> str:
    try:
        return subprocess.run(argv, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def with_the_hosts_python(argv: Sequence[str]) -> list[str]:
    """A command as a container must start it, if its program is the harness's own Python."""
    is_python = argv[0] == str(programs.PYTHON)
    return [*python_in_container()[0], *argv[1:]] if is_python else list(argv)


@cache
def python_in_container() -> tuple[list[str], list[str]]:
    """How to start the host's Python in any image, and the paths that this needs.

    It runs through the host's own loader and libraries, so the image needs nothing of its own.
    """
    python = str(programs.PYTHON)
    linked = re.findall(r"(=> )?(/\S+) \(0x", ask(["ldd", python]))
    folders = sorted({os.path.realpath(os.path.dirname(path)) for arrow, path in linked if arrow})
    loaders = [os.path.realpath(path) for arrow, path in linked if not arrow]
    search = ["--library-path", ":".join(_HOST + folder for folder in folders)]
    argv = [_HOST + loaders[0], *search, _HOST + python] if loaders else [_HOST + python]
    return argv, [*folders, *loaders, python, os.path.realpath(sysconfig.get_path("stdlib"))]
