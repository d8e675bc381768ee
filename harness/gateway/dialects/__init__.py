"""The wire protocols that the gateway speaks, and the paths at which it serves them."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from harness.gateway.dialects.google import GenerateContent
from harness.gateway.dialects.messages import Messages
from harness.gateway.dialects.openai import ChatCompletions, Responses
from harness.gateway.wire import Dialect

RESPONSES, CHAT, MESSAGES, GOOGLE = Responses(), ChatCompletions(), Messages(), GenerateContent()
FOR_A_JUDGE = {dialect.name: dialect for dialect in (RESPONSES, CHAT, MESSAGES)}

# What a client may put between the base address and an API's own path. The last is Azure's.
_PREFIX = r"(?:/openai)?(?:/v1|/v1beta|/deployments/[\w-][\w.-]*)?"
_MODEL = r"(?P<model>\w(?:[\w.@-]|%40){0,199})"
_ON_VERTEX = "/publishers/anthropic/models"
# A path with no dialect only counts tokens. That is free of charge, and no model sees it.
_PATHS: dict[str, Dialect | None] = {
    **{dialect.path: dialect for dialect in FOR_A_JUDGE.values()},
    "/messages/count_tokens": None,
    f"{_ON_VERTEX}/count-tokens:rawPredict": None,
    f"{_ON_VERTEX}/{_MODEL}:(?:streamRawPredict|rawPredict)": MESSAGES,
    f"/models/{_MODEL}:countTokens": None,
    f"/models/{_MODEL}:(?:streamGenerateContent|generateContent)": GOOGLE,
}


class Route(NamedTuple):
    dialect: Dialect | None
    # The model, where the path names it in place of the body.
    model: str | None = None


def route_of(path: str, base: str) -> Route | None:
    """None for a path that the gateway does not serve. `base` is the provider's own path."""
    if not path.startswith(base):
        return None
    for pattern, dialect in _PATHS.items():
        if found := re.fullmatch(_PREFIX + pattern, path.removeprefix(base), re.ASCII):
            model = found.groupdict().get("model")
            return Route(dialect, model and unquote(model))
    return None
