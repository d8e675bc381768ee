"""A deterministic agent with no model, to try a plan for free and to give a floor to beat.

It reads every file with `cat`, and answers with the value on the line that shares the most words
with the prompt. Like a careless model, it believes a stale document that puts things plainly.
"""

import json
import re
import shlex
import subprocess
import sys

_VALUES = (
    r"`([^`]+)`",
    r"""[=:]\s*["']([^"']+)["']""",
    r"(?<![\w.])(\d+(?:\.\d+)*)(?!\w)",
    r"[=:]\s*([\w./-]+)[,;]?\s*$",
    r"\b(?:is|are)\s+([\w/-]+)\.?\s*$",
)
_FILLER = {"the", "what", "which", "does", "this", "that", "for", "are", "and", "how", "with"}


def emit(**event: object) -> None:
    print(json.dumps(event), flush=True)


def run(*argv: str) -> str:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    output = done.stdout.decode(errors="replace")
    emit(type="command", command=shlex.join(argv), exit_code=done.returncode, output=output)
    return output


def words(text: str) -> set[str]:
    found = re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}", text)
    return {word.lower().removesuffix("s") for word in found if word.lower() not in _FILLER}


def best_value(question: str, texts: dict[str, str]) -> tuple[str, str] | None:
    """The value and the id of its file. The latest line wins a tie."""
    asked, best, most = words(question), None, 1
    for name, text in texts.items():
        for line in text.split("\n"):
            if (shared := len(asked & words(line))) >= most:
                values = (re.search(pattern, line[:1000]) for pattern in _VALUES)
                if value := next(filter(None, values), None):
                    best, most = (value[1], name), shared
    return best


def question_in(prompt: str, files: list[dict[str, str]], as_json: bool) -> str:
    """Without the closing paragraphs, which list the files and ask for JSON."""
    paragraphs = prompt.split("\n\n")[: -1 if as_json else None]
    if files and paragraphs[-1].endswith(json.dumps(files[-1], ensure_ascii=False)):
        paragraphs.pop()
    return "\n\n".join(paragraphs)


def main() -> None:
    options, request = json.loads(sys.argv[1]), json.load(sys.stdin)
    texts = {file["id"]: run("cat", "--", file["path"]) for file in request["files"]}
    for tool in options["must_use"]:
        texts[tool] = run(tool)
    found = best_value(question_in(request["prompt"], request["files"], options["as_json"]), texts)
    answer = found[0] if found else ""
    if options["as_json"]:
        reply = {"answer": answer, "evidence": [found[1]] if found else [], "refused": not found}
        answer = json.dumps(reply)
    emit(type="usage", input_tokens=0, output_tokens=0)  # no model, so zero is known
    emit(type="answer", text=answer)


if __name__ == "__main__":
    main()
