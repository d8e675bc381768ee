"""opencode, as `opencode run --format json`, on any provider that speaks Chat Completions."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from attrs import frozen
from msgspec import convert

from harness.agents.base import (
    Agent,
    AgentFacts,
    Installation,
    Launch,
    Places,
    Starter,
    Stream,
    Task,
    config_folder,
)
from harness.agents.guides import Guide
from harness.agents.opencode.stream import OpencodeStream
from harness.base.globs import Globs
from harness.records.fields import Positive, Text
from harness.records.plan import Provider
from harness.sandbox.kinds import sandbox_named

_Tool = Literal["read", "edit", "bash", "glob", "grep", "todowrite", "task"]
_OUTPUT_BYTES = 50 * 1024
_SKILL_FOLDERS = (".agents/skills", ".opencode/skills", ".opencode/skill")
_TURNED_OFF = (
    *("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"),
    *("CLAUDE_CODE", "EXTERNAL_SKILLS", "PROJECT_CONFIG"),
)
# It has no sandbox, so with no isolation these are all that it may run unless the plan says more.
_HARMLESS = ("cat", "grep", "head", "ls", "pwd", "tail", "wc")
# It asks npm for this package, unless its configuration seems to have it.
_PLUGIN_LOCK = json.dumps({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}})
# Where ripgrep is not on PATH it downloads one, and it needs one to list a skill's files.
_RIPGREP = """\
#!/bin/sh
case "$*" in *'!**/SKILL.md'*) exec find . -type f ! -name SKILL.md;; esac
echo "ripgrep is not installed" >&2
exit 2
"""


@frozen(kw_only=True)
class OpencodeSettings:
    tools: tuple[_Tool, ...] = ("read", "edit", "bash")
    # Patterns such as "python3 *". None is every command under isolation.
    allowed_commands: tuple[Text, ...] | None = None
    reasoning_effort: Text | None = None
    # The model's window, without which it cannot know when to compact a conversation.
    context_tokens: Positive | None = None


class Opencode(Agent):
    facts = AgentFacts(
        executable="opencode",
        settings=OpencodeSettings,
        version_pattern=r"\A(\d+\.\d+\.\d+\S*)\Z",
        npm_package="opencode-ai",
        starter=Starter(
            model="qwen/qwen3-coder",
            provider=Provider(url="https://openrouter.ai/api/v1", key_env="OPENROUTER_API_KEY"),
        ),
        needs_model=True,
        needs_gateway=True,
        read_rules=("cat-v1", "claude-read-v1"),
        inherited_files=("AGENTS.md",),
        user_files={"~/.config/opencode/AGENTS.md": "AGENTS.md"},
        version_env={f"OPENCODE_DISABLE_{x}": "1" for x in _TURNED_OFF},
        loadable={
            "instructions": Globs(["AGENTS.md"]),
            "skills": Globs(f"{folder}/**/SKILL.md" for folder in _SKILL_FOLDERS),
            "servers": Globs(["opencode.json", "opencode.jsonc", ".opencode/opencode.json*"]),
        },
        volatile_text=(r"(?<=Today's date: ).*",),
    )

    def launch(self, task: Task, places: Places) -> Launch:
        # It fills in {env:NAME} and {file:PATH} before it parses the text.
        content = re.sub(r"\{(?=env:|file:)", r"\\u007b", json.dumps(_configuration(task, places)))
        env = {
            **self.facts.version_env,
            "OPENCODE_CONFIG_CONTENT": content,
            "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX": str(task.limits.output_tokens_per_request),
            "HOME": places.home,
            "SHELL": "/bin/bash",
        }
        if task.runtime.room == "in-place":  # the caller's variables would lead to their own files
            env |= {f"XDG_{kind}_HOME": "" for kind in ("CONFIG", "DATA", "CACHE", "STATE")}
        own, cache = f"{places.home}/.config/opencode", f"{places.home}/.cache/opencode"
        # With no title it would ask the model for one.
        flags = ["--format", "json", "--pure", "--thinking", "--title", "call"]
        return Launch(
            argv=[*places.program, "run", *flags, *places.args],
            env=env,
            stdin=task.prompt,
            folders=[f"{own}/node_modules"],
            files={f"{own}/package-lock.json": _PLUGIN_LOCK, f"{cache}/bin/rg": _RIPGREP},
        )

    def stream(self) -> Stream:
        return OpencodeStream()

    def installation(self, found: Path) -> Installation:
        return Installation(found.resolve())

    def user_config(self, environ: Mapping[str, str]) -> Path | None:
        folder = config_folder(environ.get("XDG_CONFIG_HOME"), ".config")
        return folder and folder / "opencode"

    def configuration(self, task: Task, user_config: Path | None) -> dict[str, Path]:
        managed = "/etc/opencode"
        return {managed: Path(managed)} if not task.runtime.is_isolated else {}

    def warnings(self, task: Task, program: Path, version: str | None) -> Iterator[str]:
        searches = {"glob", "grep"} & set(convert(task.runtime.settings, OpencodeSettings).tools)
        in_an_image = sandbox_named(task.runtime.isolation).has_image
        if searches and not in_an_image and not shutil.which("rg"):
            yield "opencode's glob and grep tools need ripgrep, which is not on PATH; install it"

    def may_run_any_command(self, task: Task) -> bool:
        return _commands(task).get("*") == "allow"

    def file_warning(self, task: Task, path: str, size: int, beside: Sequence[str]) -> str | None:
        if size > _OUTPUT_BYTES and not self.facts.loads(path):
            return (
                f"is too large to reach the model whole: opencode cuts at {_OUTPUT_BYTES:,} bytes"
            )
        return None

    def why_not_loaded(self, path: str, room: Mapping[str, str]) -> str | None:
        if self.facts.loads(path) == "skills":
            return Guide(path, room[path]).lacks("name", "description")
        return super().why_not_loaded(path, room)

    def listing(self, name: str) -> str:
        return f"<name>{re.escape(name)}</name>"

    def server_prefix(self, server: str) -> str:
        return f"{server}_"

    def framings(self, text: str) -> set[str]:
        lines = text.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n").split("\n")
        numbered = "\n".join(f"{number}: {line}" for number, line in enumerate(lines, 1))
        return {text, f"<content>\n{numbered}\n\n(End of file"}


def _commands(task: Task) -> dict[str, str]:
    """Of the patterns that match a command, the last one decides."""
    settings = convert(task.runtime.settings, OpencodeSettings)
    allowed = settings.allowed_commands
    if "bash" not in settings.tools:
        allowed = ()
    elif allowed is None:
        is_isolated = task.runtime.is_isolated
        allowed = ("*",) if is_isolated else tuple(f"{name} *" for name in _HARMLESS)
    return {"*": "deny"} | dict.fromkeys((*allowed, *(f"{t} *" for t in task.tools)), "allow")


def _configuration(task: Task, places: Places) -> dict[str, object]:
    settings = convert(task.runtime.settings, OpencodeSettings)
    allowed = [*settings.tools, *(f"{server}_*" for server in task.servers), "doom_loop"]
    allowed += ["external_directory"] if task.runtime.is_isolated else []
    permission: dict[str, object] = {"*": "deny", **dict.fromkeys(allowed, "allow")}
    permission["bash"] = _commands(task)
    if "skills" in task.loads:
        permission["skill"] = {"*": "allow", "customize-opencode": "deny"}
    model: dict[str, object] = {}
    if settings.reasoning_effort:
        model["options"] = {"reasoningEffort": settings.reasoning_effort}
    if settings.context_tokens:
        output = task.limits.output_tokens_per_request
        model["limit"] = {"context": settings.context_tokens, "output": output}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": places.gateway, "apiKey": places.token, "timeout": task.patience_ms},
        "models": {str(task.model): model},
    }
    return {
        "model": f"bench/{task.model}",
        "provider": {"bench": provider},
        "enabled_providers": ["bench"],
        "permission": permission,
        "share": "disabled",
        **dict.fromkeys(("snapshot", "formatter", "lsp"), False),
        "compaction": {"auto": bool(settings.context_tokens)},
        "instructions": [f"{places.room}/AGENTS.md"] if "instructions" in task.loads else [],
        "skills": {"paths": _SKILL_FOLDERS if "skills" in task.loads else []},
        "mcp": {
            server: {"type": "local", "command": [f"{places.servers}/{server}"]}
            for server in task.servers
        },
    }
