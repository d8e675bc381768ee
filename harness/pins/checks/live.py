"""What a live container needs of a plan and of its cases, and what freeze says of it."""

from collections.abc import Iterator, Sequence

from harness.agents import adapter_named
from harness.base.words import counted_noun, some
from harness.pins.checks.requirements import Requirement
from harness.records.corpus import Case, Grader
from harness.records.lock import Lock
from harness.records.plan import EnvironmentPlan, Live, Plan, Runtime
from harness.rooms.environments import wanted_secret

_ONLY_LIVE = ("user", "reward", "swebench", "solution_command", "solution_env")


def network_rules(plan: Plan) -> Iterator[Requirement]:
    yield (
        (plan.network.agent or plan.network.grader)
        and not any(stated.live for stated in plan.environments.values()),
        "network",
        "only a live container can be given the network, and no environment has `live`; remove it",
    )


def live_rules(
    plan: Plan, place: str, stated: EnvironmentPlan, runtimes: Sequence[Runtime]
) -> Iterator[Requirement]:
    yield (
        any(runtime.isolation != "container" for runtime in runtimes),
        f"{place}.live",
        'needs isolation = "container"',
    )
    yield (
        not (stated.image or stated.dockerfile) and len({r.image for r in runtimes} | {None}) != 2,
        place,
        "a live container needs one image for all arms; give it an `image` or a `dockerfile`",
    )
    yield stated.setup, f"{place}.setup", "a live container has none; put it in a Dockerfile"
    yield (
        any(runtime.access == "read" for runtime in runtimes),
        "runtime.access",
        "the files of a live container cannot be made read-only; remove it",
    )
    yield (
        plan.mode != "sample" or plan.scratch or any(a.artifact for a in plan.arms.values()),
        f"{place}.live",
        "a container ends with its call, so it cannot serve a chain, a team or a scratch folder",
    )


def live_problem(case: Case, live: Live | None) -> str | None:
    return next(_problems(case, case.grader or Grader(command=()), live), None)


def _problems(case: Case, grader: Grader, live: Live | None) -> Iterator[str]:
    if live is None:
        for key in filter(lambda key: getattr(grader, key), _ONLY_LIVE):
            yield f"expected.grader.{key} needs an environment that has `live`"
        return
    if case.repo:
        yield "a live container brings its own files; remove `repo`"
    if live.patch and case.files:
        yield "the grader's container would lack the case's `files`; put them in the image"
    if grader.junit or grader.scored or grader.must_pass:
        yield (
            "in a live container a grader states its score by `reward`, not `junit`, `must_pass` "
            "or `scored`"
        )
    if grader.submissions > 1:
        yield "a live container ends with its call; remove `submissions`"
    if grader.solution and not grader.solution_command:
        yield "in a live container the solution's files go to /solution; add `solution_command`"
    if grader.swebench and (grader.reward or not live.patch):
        yield "expected.grader.swebench needs live.patch = true, and no `reward`"
    if any(word.startswith("../") for word in grader.command):
        yield "a grader in a live container sees no file of this machine; supply it in `files`"


def live_warnings(lock: Lock, cases: Sequence[Case]) -> Iterator[str]:
    lacking: dict[str, list[str]] = {}
    given = set.intersection(*(set(arm.runtime.secrets) for arm in lock.arms.values()))
    for case in cases:
        terms, grader = lock.environment_of(case.id), case.grader or Grader(command=())
        values = (*terms.env.values(), *grader.env.values()) if terms and terms.live else ()
        for name, default in dict.fromkeys(filter(None, map(wanted_secret, values))):
            if default is None and name not in given:
                lacking.setdefault(name, []).append(case.id)
    for name, asking in lacking.items():
        yield (
            f"{name} stays unset, though {counted_noun(len(asking), 'case')} would take it "
            f"({some(asking)}); to give them yours, name it in runtime.secrets"
        )
    if any(terms.live and terms.live.skills for terms in lock.environments.values()):
        for name, arm in lock.arms.items():
            if adapter_named(arm.runtime.adapter).skills_folder is None:
                yield f"{arm.runtime.adapter} (arm {name}) is not told of the skills in an image"
