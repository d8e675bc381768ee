"""A small tool loop over the Chat Completions API, for models that come with no CLI."""

import http.client
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]
TEXT: Json = {"type": "string"}
TEXTS: Json = {"type": "array", "items": TEXT}
SYSTEM = "You work in a folder of files. Read what you need, then answer."


class ProviderError(Exception):
    pass


def emit(**event: object) -> None:
    print(json.dumps(event), flush=True)


def record(**properties: Json) -> Json:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def text_of(message: Json) -> str:
    """Some models give a list of parts, with their thinking among them."""
    content = message.get("content") or ""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if part.get("type") == "text")
    return str(content)


def run(*argv: str) -> str:
    done = subprocess.run(argv, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, check=False)
    output = done.stdout.decode(errors="replace")
    emit(type="command", command=shlex.join(argv), exit_code=done.returncode, output=output)
    return f"{output}\n[exit status {done.returncode}]" if done.returncode else output


def in_room(path: str) -> str:
    if not Path(path).resolve().is_relative_to(Path.cwd().resolve()):
        raise ValueError(f"{path} is outside the folder")
    return path


class Toolbox:
    def __init__(self, options: Json) -> None:
        self._programs = options["tools"]
        self.offered = {
            "list_files": ("List the files in the folder.", record()),
            "read_file": ("Read one file whole.", record(path=TEXT)),
        }
        if options["write"]:
            self.offered["write_file"] = "Write one file whole.", record(path=TEXT, content=TEXT)
        if self._programs:
            shape = record(name={"type": "string", "enum": self._programs}, args=TEXTS)
            self.offered["run_tool"] = "Run one of the named programs.", shape
        if options["shell"]:
            self.offered["shell"] = "Run a shell command.", record(command=TEXT)

    def use(self, name: str, arguments: str) -> str:
        """The tool's output, or what was wrong with the call, for the model to read."""
        try:
            return self._use(name if name in self.offered else "", json.loads(arguments or "{}"))
        except (ValueError, LookupError, TypeError, OSError) as error:
            return f"error: {error}"

    def _use(self, name: str, given: Json) -> str:
        match name:
            case "list_files":
                return run("find", ".", "-type", "f")
            case "read_file":
                return run("cat", "--", in_room(given["path"]))
            case "write_file":
                path = Path(in_room(given["path"]))
                path.parent.mkdir(parents=True, exist_ok=True)
                written = path.write_bytes(str(given["content"]).encode())
                emit(type="edit", path=given["path"], content=given["content"])
                return f"wrote {written} bytes"
            case "run_tool" if given["name"] in self._programs:
                return run(given["name"], *given.get("args", []))
            case "shell":
                return run("sh", "-c", given["command"])
        raise ValueError("there is no such tool")


class Conversation:
    def __init__(self, request: Json) -> None:
        self._pinned = {**request["settings"].get("parameters", {}), "model": request["model"]}
        system = request["settings"].get("system", SYSTEM)
        self.messages: list[Json] = [{"role": "system", "content": system}] if system else []
        self.messages.append({"role": "user", "content": request["prompt"]})

    def ask(self, **more: object) -> Json:
        url = urlsplit(os.environ["OPENAI_BASE_URL"])  # always the gateway, on loopback
        body = json.dumps({**more, **self._pinned, "messages": self.messages})
        key = os.environ["OPENAI_API_KEY"]
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        try:
            connection = http.client.HTTPConnection(url.netloc)
            connection.request("POST", f"{url.path}/chat/completions", body, headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
            if response.status != 200:
                raise ProviderError(f"HTTP {response.status}: {text[:500]}")
            message: Json = json.loads(text)["choices"][0]["message"]
        except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError) as error:
            raise ProviderError(f"no usable reply: {error!r}") from error
        self.messages.append(message)
        if thought := message.get("reasoning_content") or message.get("reasoning"):
            emit(type="reasoning", text=str(thought))
        return message

    def ask_for(self, shape: Json) -> str:
        schema = {"name": "step", "strict": True, "schema": shape}
        reply = self.ask(response_format={"type": "json_schema", "json_schema": schema})
        return text_of(reply)


def with_tools(talk: Conversation, toolbox: Toolbox, max_steps: int) -> str | None:
    declared = [
        {"type": "function", "function": {"name": name, "description": about, "parameters": shape}}
        for name, (about, shape) in toolbox.offered.items()
    ]
    for _ in range(max_steps):
        message = talk.ask(tools=declared)
        if not message.get("tool_calls"):
            return text_of(message)
        if said := text_of(message):
            emit(type="message", text=said)
        for call in message["tool_calls"]:
            output = toolbox.use(call["function"]["name"], call["function"]["arguments"])
            talk.messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    return None


def in_json_steps(talk: Conversation, toolbox: Toolbox, files: list[Json], as_json: bool) -> str:
    """Two forced steps: the model chooses what to read and run, then it answers."""
    choices: Json = {}
    if paths := [file["path"] for file in files]:
        one_path = {"type": "string", "enum": paths}
        choices["read"] = {
            "type": "array",
            "items": one_path,
            "minItems": 1,
            "maxItems": len(paths),
        }
    if "run_tool" in toolbox.offered:
        choices["run"] = {"type": "array", "items": toolbox.offered["run_tool"][1], "maxItems": 4}
    if choices:
        chosen = parsed(talk.ask_for(record(**choices)))
        results = [
            f"{path}:\n{toolbox.use('read_file', json.dumps({'path': path}))}"
            for path in dict.fromkeys(map(str, chosen.get("read") or []))
        ]
        results += [toolbox.use("run_tool", json.dumps(call)) for call in chosen.get("run") or []]
        talk.messages.append({"role": "user", "content": "\n\n".join([*results, "Now answer."])})
    if not as_json:
        reply = talk.ask_for(record(answer=TEXT))
        return str(parsed(reply).get("answer", reply))
    ids = [file["id"] for file in files]
    evidence = {
        "type": "array",
        "items": {**TEXT, "enum": ids} if ids else TEXT,
        "maxItems": len(ids),
    }
    return talk.ask_for(record(answer=TEXT, evidence=evidence, refused={"type": "boolean"}))


def parsed(reply: str) -> Json:
    try:
        value = json.loads(reply)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def main() -> int:
    options, request = json.loads(sys.argv[1]), json.load(sys.stdin)
    talk, toolbox = Conversation(request), Toolbox(options)
    answer: str | None
    try:
        if options["plain"]:
            answer = text_of(talk.ask())
        elif options["steps"] == "json":
            answer = in_json_steps(talk, toolbox, request["files"], options["as_json"])
        else:
            answer = with_tools(talk, toolbox, options["max_steps"])
    except ProviderError as error:
        emit(type="error", message=str(error), provider=True)
        return 1
    if answer is None:
        emit(type="error", message=f"no answer after {options['max_steps']} steps", limit=True)
        return 1
    emit(type="answer", text=answer)
    return 0


if __name__ == "__main__":
    sys.exit(main())
