"""Reading guides and skills, so that their text can be recognised in a request."""

import posixpath
import re

from attrs import frozen

SKILL_FILE = "SKILL.md"
# The guide that reaches every agent.
AGENTS_MD = "AGENTS.md"
_FRONT_MATTER = re.compile(r"\A\ufeff?---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
# What a runtime adds or drops in passing a text on: comments, line numbers and escapes.
_NO_WORDS = re.compile(
    r"<!--(?>(?:(?!-->|<!--).)*)-->|^[ \t]*+\d++[\t:]|\\+[nrt]", re.DOTALL | re.MULTILINE
)
_WORD = re.compile(r"[^\W_]+")


def words(text: str) -> str:
    """A text's words, each between spaces, so that a search matches only whole words."""
    found = _WORD.findall(_NO_WORDS.sub(" ", text))
    return f" {' '.join(found)} " if found else ""


@frozen
class Guide:
    """A guide or a skill. The runtimes accept much broken YAML, so its keys are read as lines."""

    path: str
    text: str

    @property
    def folder(self) -> str:
        return posixpath.basename(posixpath.dirname(self.path))

    @property
    def has_front_matter(self) -> bool:
        return _FRONT_MATTER.match(self.text) is not None

    @property
    def body(self) -> str:
        return _FRONT_MATTER.sub("", self.text)

    def stated(self, key: str) -> str | None:
        """The value of a key in the front matter, with the indented lines that follow it."""
        front = _FRONT_MATTER.match(self.text)
        if front is None:
            return None
        value = re.search(rf"^{key}:(.*(?:\n[ \t\r].*|\n$)*)", front[1], re.MULTILINE)
        if value is None:
            return None
        return " ".join(value[1].split()).strip("\"' >|") or None

    def lacks(self, *keys: str) -> str | None:
        """What keeps a runtime that needs these keys from loading the skill."""
        if not self.has_front_matter:
            return "it has no front matter; begin it with ---, `name:`, `description:` and ---"
        for key in keys:
            if not self.stated(key):
                return f"its front matter has no `{key}`; add one"
        return None
