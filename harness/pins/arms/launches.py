"""A call's whole launch. The lock pins the same one, with placeholders in place of the paths."""

import os
from collections.abc import Iterable, Mapping, Sequence

from attrs import evolve

from harness.agents import agent_named
from harness.agents.base import Launch, Places, Task
from harness.base.scrub import Scrubber
from harness.processes.programs import SYSTEM_PATH
from harness.records.lock import AGENT, LaunchLine, Lock
from harness.rooms.environments import Surroundings
from harness.rooms.folders import write_new


def task_of(
    lock: Lock,
    arm_name: str,
    step: int = 1,
    prompt: bytes = b"",
    files: Sequence[Mapping[str, str]] = (),
) -> Task:
    arm = lock.arms[arm_name]
    return Task(
        runtime=arm.runtime,
        model=arm.runtime.model_at(step),
        limits=lock.limits_of(arm_name),
        provider=arm.provider,
        tools=tuple(arm.tools),
        servers=tuple(arm.mcp),
        must_use=arm.must_use,
        loads=arm.loads,
        loads_agents_md=arm.loads_agents_md,
        has_companion=arm.companion is not None,
        as_json=lock.answer == "json",
        requires_reads=lock.reads == "required",
        prompt=prompt,
        files=files,
    )


def secret_names(task: Task) -> tuple[str, ...]:
    """The variables that the runtime is given, and whose values are never stored."""
    return (*task.runtime.secrets, *agent_named(task.runtime.adapter).implied_secrets(task))


def whole_launch(
    task: Task, places: Places, tools: str, environ: Mapping[str, str], around: Surroundings
) -> Launch:
    """`tools` is the folder with the arm's tools. `environ` is the caller's environment."""
    if not around.passes_secrets_on:
        task = evolve(task, runtime=evolve(task.runtime, secrets=()))
    agent = agent_named(task.runtime.adapter)
    launch = agent.launch(task, places)
    task = evolve(task, runtime=evolve(task.runtime, env=dict(agent.variables(task, places))))
    env = call_variables(task, places, environ, around, launch.env)
    env |= {name: environ[name] for name in secret_names(task) if environ.get(name)}
    if task.runtime.environment:  # it is on no PATH, so the task's own commands find none of it
        env["HARNESS_AGENT"] = AGENT
    if task.tools:
        env["PATH"] = f"{tools}:{env.get('PATH', SYSTEM_PATH)}"
    return evolve(launch, env=env)


def write_launch_files(folders: Iterable[str], files: Mapping[str, str]) -> None:
    for folder in (*folders, *map(os.path.dirname, files)):
        os.makedirs(folder, exist_ok=True)
    for path, text in files.items():
        write_new(path, [os.fsencode(text)], executable=text.startswith("#!"))


def call_variables(
    task: Task,
    places: Places,
    environ: Mapping[str, str],
    around: Surroundings,
    of_agent: Mapping[str, str],
) -> dict[str, str]:
    """A call's variables, less the secrets and the arm's tools."""
    if task.runtime.room == "in-place":
        key = task.provider.key_env if task.provider else None
        env = {name: value for name, value in environ.items() if name != key}
    else:
        env = around.base_variables(places.home, places.tmp)
    # Set-up's programs lead even a PATH that the runtime sets.
    own = {name: value for name, value in task.runtime.env.items() if name != "PATH"}
    return around.variables({**env, **of_agent, **task.runtime.env}) | around.with_secrets(own)


def launch_line(
    task: Task, program: Sequence[str], args: Sequence[str], scrubber: Scrubber
) -> LaunchLine:
    """`program` and `args` already have their placeholders."""
    places = Places(
        program=program,
        args=args,
        room="{room}",
        home="{home}",
        tmp="{tmp}",
        servers="{servers}",
        readable=["{pinned programs}"],
        user_home="{user's home}",
        user_config="{user's configuration}",
        session="{session}",
        gateway="{gateway}",
        token="{token}",
    )
    any_model = evolve(task, model="{model}") if task.runtime.models else task
    secrets = dict.fromkeys(secret_names(task), "{secret}")
    launch = whole_launch(any_model, places, "{tools}", secrets, Surroundings.of("{call}"))
    return LaunchLine(
        argv=tuple(map(scrubber.text, launch.argv)), env=scrubber.value(dict(launch.env))
    )
