"""What an arm's isolation does and does not stop, for the approval screen."""

from harness.records.lock import Arm
from harness.records.plan import Conditions
from harness.sandbox.kinds import sandbox_named


def what_it_sees(runtime: Conditions) -> str:
    kind = sandbox_named(runtime.isolation)
    if not runtime.is_isolated:
        return (
            "not isolated: the runtime runs as you, and can read your files (the corpus with its "
            "answers, and your keys) and use the network"
        )
    if kind.has_image:
        files = "only its image, its room and its pinned programs"
    elif runtime.sees_machine:
        files = (
            "your files and sockets, as you, but not the corpus, the cases' repositories, the "
            "runs, the signing key or other calls' rooms"
        )
    else:
        files = "only its room, its pinned programs and read-only system folders"
    return "; ".join((f"{runtime.isolation}: {files}", *kind.gaps(runtime)))


def what_it_reaches(arm: Arm) -> str:
    if arm.runtime.has_network:
        return "the network is open"
    ways = ["the gateway"] if arm.provider else list(arm.provider_hosts)
    listed = ", ".join((*ways, *arm.allowed_hosts))
    return f"no network but {listed}" if listed else "no network"
