"""The engine's own compose, and the file that it is given for some of a task's services."""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from harness.records.tasks import Service
from harness.sandbox.containers import engines
from harness.sandbox.containers.images import to_run

# What a client needs to find its engine. Compose gets no other variable of the user's.
_OF_THE_ENGINE = re.compile(
    r"PATH|HOME|USER|TMPDIR|SSH_AUTH_SOCK|DBUS_SESSION_BUS_ADDRESS|(?:XDG|DOCKER|CONTAINERS?)_\w+"
)


class Compose(NamedTuple):
    argv: tuple[str, ...]
    version: str


@cache
def compose_of(engine: Path) -> Compose:
    """Raises `OSError` if the engine has none."""
    name = f"{engine.name}-compose"
    own, alone = (str(engine), "compose"), (shutil.which(name) or name,)
    # Podman's own command only looks for another program.
    for argv in (own, alone) if engine.name == "docker" else (alone, own):
        if said := engines.ask([*argv, "version", "--short"]).split():
            return Compose(argv, said[-1])
    raise OSError(
        f"a task with several services needs `{engine.name} compose` or {name}; install it"
    )


def variables_for_compose() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _OF_THE_ENGINE.fullmatch(name)}


class Place(NamedTuple):
    """Where one service stands in a call."""

    container: str
    # By the engine's name for each network: its address there, if that is fixed.
    addresses: Mapping[str, str | None]
    # The container whose network it shares instead.
    network_of: str | None
    # Each name that it can reach, as NAME:ADDRESS.
    hosts: Sequence[str]
    # Each as VOLUME:TARGET:MODE.
    volumes: Sequence[str]


def compose_file(entries: Mapping[str, dict[str, Any]]) -> str:
    """The networks and volumes exist already. Every `$` is doubled, so that nothing is expanded."""
    networks = {name for entry in entries.values() for name in entry.get("networks", ())}
    volumes = {one.partition(":")[0] for entry in entries.values() for one in entry["volumes"]}
    document = {
        "x-podman": {"in_pod": False},
        "services": entries,
        "networks": {name: {"external": True, "name": name} for name in networks},
        "volumes": {name: {"external": True, "name": name} for name in volumes},
    }
    return json.dumps(document, ensure_ascii=False).replace("$", "$$")


def entry_for(
    engine: Path, service: Service, place: Place, labels: Mapping[str, str], limits: Sequence[str]
) -> dict[str, Any]:
    """`limits` are options of the engine's `run`, each of which compose has as a key."""
    settings = service.settings
    entry: dict[str, Any] = settings | {
        "image": to_run(engine, str(service.image)),
        "pull_policy": "never",
        "container_name": place.container,
        "labels": dict(labels),
        "volumes": list(place.volumes),
        # Podman runs no check without systemd, so the harness runs them under every engine.
        "healthcheck": {"disable": True},
        "environment": dict.fromkeys(engines.PROXIES, "") | settings.get("environment", {}),
        "ulimits": {},
    }
    keys = {"--memory": "mem_limit", "--cpus": "cpus", "--pids-limit": "pids_limit"}
    for option, _, value in (option.partition("=") for option in limits):
        if option == "--ulimit":
            name, _, both = value.partition("=")
            entry["ulimits"][name] = int(both.partition(":")[0])
        else:
            entry[keys.get(option) or option.removeprefix("--")] = value
    entry["ulimits"] |= settings.get("ulimits", {})
    if place.network_of:
        entry["network_mode"] = f"container:{place.network_of}"
        return {key: entry[key] for key in entry if key not in ("hostname", "extra_hosts")}
    entry["extra_hosts"] = [*settings.get("extra_hosts", ()), *place.hosts]
    if not place.addresses:
        return entry | {"network_mode": "none"}
    entry["networks"] = {
        name: {"ipv4_address": address, "aliases": service.names} if address else {}
        for name, address in place.addresses.items()
    }
    return entry


def options_for_main(service: Service, place: Place) -> list[str]:
    """The agent's container hangs on a pipe of the harness's, so the engine starts that itself."""
    settings, options = service.settings, ["--network=none"]
    for network, address in list(place.addresses.items())[:1]:
        options = [f"--network={network}", f"--ip={address}"]
    options += (f"--add-host={host}" for host in (*settings.get("extra_hosts", ()), *place.hosts))
    options += (f"--volume={volume}" for volume in place.volumes)
    for key in ("cap_add", "group_add", "security_opt", "tmpfs"):
        options += (f"--{key.replace('_', '-')}={one}" for one in settings.get(key, ()))
    for key, option in (("environment", "env"), ("sysctls", "sysctl")):
        options += (f"--{option}={name}={value}" for name, value in settings.get(key, {}).items())
    for name, limit in settings.get("ulimits", {}).items():
        both = f"{limit.get('soft')}:{limit.get('hard')}" if isinstance(limit, dict) else limit
        options.append(f"--ulimit={name}={both}")
    if "shm_size" in settings:
        options.append(f"--shm-size={settings['shm_size']}")
    return options
