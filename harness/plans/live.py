"""All that live containers add to a plan: its checks, what an agent loads, and the screen."""

import posixpath
from collections.abc import Callable, Iterator, Sequence

from attrs import evolve

from harness.agents import agent_named
from harness.base.errors import Problem
from harness.base.words import counted_noun, some
from harness.records.corpus import Case, Grader
from harness.records.lock import Environment, Loadable, Lock
from harness.records.plan import EnvironmentPlan, Live, Plan, Runtime
from harness.records.wording import who_has_the_network
from harness.rooms.environments import wanted_secret
from harness.sandbox.kinds import sandbox_named

_ONLY_LIVE = ("user", "reward", "swebench", "solution_command", "solution_env")
_NO_GRADER = Grader(command=())


def in_use(plan: Plan) -> bool:
    """Whether some case may work in an image's own files, of which freeze knows nothing."""
    return any(stated.live for stated in plan.environments.values())


def hides_files(lock: Lock) -> bool:
    """Whether some chosen case works in an image's own files."""
    return any(terms.live for terms in lock.environments.values())


def mounts_room(stated: EnvironmentPlan) -> bool:
    """Whether `workdir` is where the room is mounted. In a live container it is the image's."""
    return stated.live is None


def network_problems(plan: Plan) -> Iterator[Problem]:
    if (plan.network.agent or plan.network.grader) and not in_use(plan):
        fault = "only a live container can be given the network, and no environment has `live`"
        yield Problem("network-needs-live", "network", f"{fault}; remove it")


def environment_problems(plan: Plan, name: str, runtimes: Sequence[Runtime]) -> Iterator[Problem]:
    stated, place = plan.environments[name], f"environments.{name}"
    if stated.live is None:
        return
    if any(not sandbox_named(runtime.isolation).has_image for runtime in runtimes):
        yield Problem("live-needs-container", f"{place}.live", 'needs isolation = "container"')
    images = {runtime.image for runtime in runtimes if runtime.image}
    if not (stated.image or stated.dockerfile) and len(images) != 1:
        fault = "a live container needs one image for all arms"
        yield Problem("live-needs-image", place, f"{fault}; give it an `image` or a `dockerfile`")
    if stated.setup:
        message = "a live container has none; put it in a Dockerfile"
        yield Problem("live-set-up", f"{place}.setup", message)
    if any(runtime.access == "read" for runtime in runtimes):
        message = "the files of a live container cannot be made read-only; remove it"
        yield Problem("live-read-only", "runtime.access", message)
    if plan.mode != "sample" or plan.scratch or any(arm.artifact for arm in plan.arms.values()):
        message = (
            "a container ends with its call, so it cannot serve a chain, a team or a scratch folder"
        )
        yield Problem("live-keeps-nothing", f"{place}.live", message)


def case_problems(lock: Lock, case: Case) -> Iterator[Problem]:
    if live := lock.live_of(case.id):
        yield from _live_case_problems(case, live)
    elif case.grader:
        for key in _ONLY_LIVE:
            if getattr(case.grader, key):
                message = f"expected.grader.{key} needs an environment that has `live`"
                yield Problem("grader-needs-live", "", message)


def _live_case_problems(case: Case, live: Live) -> Iterator[Problem]:
    grader = case.grader or _NO_GRADER
    if case.repo:
        yield Problem("live-repo", "", "a live container brings its own files; remove `repo`")
    if live.patch and case.files:
        message = "the grader's container would lack the case's `files`; put them in the image"
        yield Problem("live-patch-files", "", message)
    if grader.junit or grader.scored or grader.must_pass:
        message = (
            "in a live container a grader states its score by `reward`, not `junit`, `must_pass` "
            "or `scored`"
        )
        yield Problem("live-needs-reward", "", message)
    if grader.submissions > 1:
        message = "a live container ends with its call; remove `submissions`"
        yield Problem("live-submissions", "", message)
    if grader.solution and not grader.solution_command:
        message = "in a live container the solution's files go to /solution; add `solution_command`"
        yield Problem("live-solution", "", message)
    if grader.swebench and (grader.reward or not live.patch):
        message = "expected.grader.swebench needs live.patch = true, and no `reward`"
        yield Problem("swebench-needs-patch", "", message)
    if any(word.startswith("../") for word in grader.command):
        message = "a grader in a live container sees no file of this machine; supply it in `files`"
        yield Problem("live-host-file", "", message)


def secret_warnings(lock: Lock, cases: Sequence[Case]) -> Iterator[Problem]:
    given = set.intersection(*(set(arm.runtime.secrets) for arm in lock.arms.values()))
    lacking: dict[str, list[str]] = {}
    for case in cases:
        terms = lock.environment_of(case.id)
        if terms is None or terms.live is None:
            continue
        values = (*terms.env.values(), *(case.grader or _NO_GRADER).env.values())
        wanted = dict.fromkeys(filter(None, map(wanted_secret, values)))
        for name, default in wanted:
            if default is None and name not in given:
                lacking.setdefault(name, []).append(case.id)
    for name, ids in lacking.items():
        message = (
            f"{name} stays unset, though {counted_noun(len(ids), 'case')} would take it "
            f"({some(ids)}); to give them yours, name it in runtime.secrets"
        )
        yield Problem("secret-unset", "", message)


def skill_warnings(lock: Lock) -> Iterator[Problem]:
    if any(terms.live and terms.live.skills for terms in lock.environments.values()):
        for name, arm in lock.arms.items():
            agent = arm.runtime.adapter
            if agent_named(agent).facts.skills_folder is None:
                message = f"{agent} (arm {name}) is not told of the skills in an image"
                yield Problem("image-skills-ignored", "", message)


def loads(plan: Plan, agent: str) -> Iterator[Loadable]:
    """What the agent must be told to load, because an image may hold it."""
    adapter = agent_named(agent)
    if in_use(plan) and "instructions" in adapter.facts.loadable:
        yield "instructions"
    has_skills = any(stated.live and stated.live.skills for stated in plan.environments.values())
    if has_skills and adapter.facts.skills_folder:
        yield "skills"


def is_agent_online(lock: Lock) -> bool:
    return any("agent" in terms.network for terms in lock.environments.values())


def what_the_agent_sees(lock: Lock) -> str | None:
    """For the screen. It is None where the arm's isolation says it all."""
    if hides_files(lock):
        return "container: only its image, in which it may be root, and its pinned programs"
    return None


def screen_lines(lock: Lock) -> Iterator[tuple[str, str]]:
    if network := who_has_the_network(lock):
        yield "Network", network


def environment_facts(terms: Environment) -> list[str]:
    """For the environment's line of the screen."""
    return [f"live in {terms.workdir}"] if terms.live else []


def needs_image(stated: EnvironmentPlan) -> bool:
    """Whether an environment that names no image must still pin the runtime's."""
    return bool(stated.setup or stated.live)


def completed(terms: Environment, plan: Plan, images_folder: Callable[[], str]) -> Environment:
    """Add what a live container has: its terms, its network, and its image's working folder."""
    live = plan.environments[terms.name].live
    terms = evolve(terms, live=live, network=plan.network.within(live))
    if not (live and terms.image):
        return terms
    workdir = posixpath.join(images_folder(), terms.workdir or "")
    return evolve(terms, workdir=posixpath.normpath(workdir))
