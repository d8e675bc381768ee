"""The wire protocols that the gateway speaks, one file for each."""

from harness.gateway.dialects.base import Dialect
from harness.gateway.dialects.chat_completions import ChatCompletions
from harness.gateway.dialects.messages import Messages
from harness.gateway.dialects.responses import Responses

BY_PATH: dict[str, Dialect] = {
    "/responses": Responses(),
    "/chat/completions": ChatCompletions(),
    "/messages": Messages(),
}
COUNT_TOKENS = "/messages/count_tokens"
