"""Taking a model's thinking out of its message, and leaving what only mentions the tags."""

import re

_TAG = r"<(?P<closes>/?)(?P<name>think|thinking|thought|reasoning)>"
_CODE = r"^[ \t]*+```[^`\n]*+\n(?s:.*?)^[ \t]*+```|``[^\n]+?``|`[^`\n]++`"
_QUOTED = r"""(?P<quote>["'])</?\w++>(?P=quote)"""
_TAG_OR_MENTION = re.compile(f"{_CODE}|{_QUOTED}|{_TAG}", re.IGNORECASE | re.MULTILINE)
# What stands between a pair of tags that a sentence speaks of.
_BETWEEN_MENTIONS = re.compile(r"\s*+(?:and|or|to|/|\.{3}|\u2026)\s*+")
_AS_A_NOUN = re.compile(r"\Z|[.,;:!?)]| (?:is|tags?|blocks?|tokens?|elements?|opens|marks)\b")


def without_thinking(message: str) -> str:
    kept: list[str] = []
    start = place = 0
    unclosed: set[str] = set()
    message = message.strip()
    while found := _TAG_OR_MENTION.search(message, place):
        place = found.end()
        if not (name := (found["name"] or "").lower()):
            continue
        if found["closes"]:
            # Some chat templates open the block in the prompt, so that the reply only closes it.
            if _ends_a_block(message, found):
                kept, start = [], place
            continue
        end = None if name in unclosed else _closing_tag(message, name, place)
        if end is None:
            unclosed.add(name)
            if _starts_a_line(message, found) and not _AS_A_NOUN.match(message, place):
                return "\n".join([*kept, message[start : found.start()]]).strip()
            continue
        is_mention = _BETWEEN_MENTIONS.fullmatch(message, place, end.start()) or (
            _AS_A_NOUN.match(message, place)
        )
        if not is_mention or (found.start() == 0 and _ends_a_block(message, end)):
            kept.append(message[start : found.start()])
            start = end.end()
        place = end.end()
    return "\n".join([*kept, message[start:]]).strip()


def _closing_tag(message: str, name: str, start: int) -> re.Match[str] | None:
    return re.compile(rf"(?<!`)</{name}>|</{name}>(?!`)", re.IGNORECASE).search(message, start)


def _starts_a_line(message: str, tag: re.Match[str]) -> bool:
    before = message[max(tag.start() - 8, 0) : tag.start()].rstrip(" \t")
    return before == "" or before.endswith(("\n", ">"))


def _ends_a_block(message: str, tag: re.Match[str]) -> bool:
    """In a sentence, a tag has a space before it and more of the sentence after it."""
    if tag.span() == (0, len(message)):
        return False
    follows_a_space = message[tag.start() - 1 : tag.start()] in (" ", "(")
    after = message[tag.end() : tag.end() + 2]
    is_in_a_sentence = re.fullmatch(r"|[.,;:!?)].?| [a-z]", after, re.DOTALL)
    return not (follows_a_space and is_in_a_sentence) or _starts_a_line(message, tag)
