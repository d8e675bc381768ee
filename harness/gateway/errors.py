"""The one table of providers' errors: whose doing each is, with or without the gateway."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from harness.agents.base import ProviderError
from harness.records.fields import now
from harness.records.rows import Cause, Ending


class EndingError(Exception):
    """A request, or a step after the agent's own, cannot go on. This is how its call ends."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.detail)
        self.ending = ending


class OutputLeft(NamedTuple):
    """A request would fit with only so many output tokens. `cause` names the limit."""

    tokens: int
    cause: Cause


class _Kind(NamedTuple):
    """An error is of this kind if it has one of the statuses or codes, or else the wording."""

    cause: Cause
    statuses: Collection[int] = ()
    codes: Collection[str] = ()
    wording: Collection[str] = ()


# The first kind that fits decides. Wording is for providers with no codes, and for a runtime that
# passes on only the message.
_TABLE = (
    _Kind(
        "refusal",
        codes=(
            "refusal",
            "content_filter",
            "content_policy_violation",
            "invalid_prompt",
            "cyber_policy",
        ),
        wording=(
            r"violat\w+ our usage polic",
            "content management policy",
            "reason: content_filter",
            "input was flagged",
        ),
    ),
    _Kind(
        "context_full",
        codes=(
            "context_length_exceeded",
            "model_context_window_exceeded",
            "exceed_context_size_error",
            "request_too_large",
        ),
        wording=(
            "context.length.exceeded",
            "(?:prompt|input) is too long",
            "maximum (?:context|prompt) length",
            "exceeds? (?:the )?(?:available |model's )?context",
            "ran out of room in the model's context",
            "exceeds the maximum number of tokens",
            "reduce the length of the messages",
        ),
    ),
    _Kind(
        "output",
        wording=(
            "reason: max_output_tokens",
            "output token maximum",
            "output limit was reached",
            r"\btoken limit reached",
        ),
    ),
    # A limit for each minute that this one request could never fit, or that is nought.
    _Kind("account", wording=("request too large for", r"\blimit: 0\b")),
    _Kind("quota", wording=(r"per[ _-]?day(?:\b|per)", "daily quota")),
    # It passes, though Gemini calls it a quota.
    _Kind("outage", wording=("per[ _-]?(?:min|sec)",)),
    _Kind(
        "quota",
        statuses=(402,),
        codes=(
            "insufficient_quota",
            "billing_error",
            "billing_hard_limit_reached",
            "usage_limit_reached",
            "contract_spend_limit_reached",
        ),
        wording=(
            "usage limit",
            "insufficient.(?:quota|credits|balance)",
            "exceeded your current quota",
            "credit balance",
            "billing.error",
            r"hit your (?:[\w-]+ ){0,2}limit",
            "quota (?:is )?(?:exceeded|exhausted)",
            "all available credits",
            "out of credits",
            "spend(?:ing)?.(?:cap|limit)",
        ),
    ),
    _Kind(
        "account",
        statuses=(401, 403, 404, 407),
        codes=(
            *("invalid_api_key", "authentication_error", "authentication_failed"),
            *("permission_error", "model_not_found", "not_found_error"),
            *("unsupported_value", "unsupported_parameter"),
        ),
        wording=(
            "(?:invalid|incorrect) (?:x-)?api.key",
            "api key not valid",
            "valid api key",
            "api key (?:has )?expired",
            "(?:organization|account) (?:has been|is|was) (?:disabled|deactivated|suspended)",
            "not a valid model",
            "location is not supported",
            "not support(?:ed with this model| effort)",
        ),
    ),
    _Kind(
        "outage",
        statuses=(408, 429, *range(500, 600)),
        codes=(
            *("rate_limit_exceeded", "rate_limit_error", "rate_limit", "slow_down"),
            *("overloaded_error", "server_is_overloaded", "server_error", "api_error"),
            "insufficient_system_resource",
        ),
        wording=(
            "overloaded",
            "rate.limit",
            "high demand",
            "at capacity",
            "temporarily unavailable",
        ),
    ),
)
_STATUS = re.compile(r"(?:^|(?:status|HTTP|API Error):? )([45]\d\d)\b")
_WAIT = re.compile(
    r"""(?:(?:try again|retry) (?:in|after) |retryDelay["': ]+)((?:[\d.]+ ?(?:ms|h|m|s))+)""",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|h|m|s)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_LONGEST = 4_000
_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30.0


def ending_for(error: ProviderError, lead: str = "") -> Ending:
    message = error.message[:_LONGEST]
    quoted = _STATUS.search(message)
    status = error.status or (int(quoted[1]) if quoted else None)
    wait = error.retry_after
    if wait is None and (asked := _WAIT.search(message)):
        wait = sum(float(n) * _SECONDS[unit] for n, unit in _AMOUNT.findall(asked[1].lower()))
    fitting = (
        kind.cause
        for kind in _TABLE
        if status in kind.statuses
        or any(code in kind.codes for code in error.codes)
        or any(re.search(words, message, re.IGNORECASE) for words in kind.wording)
    )
    cause = next(fitting, "provider" if wait is None else "outage")
    return Ending(cause, lead + message, None, wait)


def error_in(value: object, status: int | None = None) -> ProviderError:
    """Read the `error` of a reply, in any provider's shape. Gemini puts it in a list."""
    error = value[0] if isinstance(value, list) and value else value
    codes = []
    while isinstance(error, dict):
        for code in map(error.get, ("code", "type", "status", "status_code", "error_code")):
            if isinstance(code, str):
                codes.append(code)
            elif isinstance(code, int) and 400 <= code < 600:
                status = status or code
        error = error.get("error") or error.get("details")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return ProviderError(text, status, tuple(codes))


def retry_after(headers: Mapping[str, str]) -> float | None:
    """`Retry-After` is a number of seconds or a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", stated := headers.get(name, "")):
            return float(stated) * unit
    with suppress(ValueError, OverflowError):
        when = parsedate_to_datetime(headers.get("retry-after", ""))
        return max((when.replace(tzinfo=when.tzinfo or UTC) - now()).total_seconds(), 0)
    return None


def wait_after(failures: int, asked: float | None) -> float:
    """Seconds to wait, which double with each failure. What the provider asked for is a floor."""
    doublings = min(max(failures - 1, 0), 10)
    return max(min(_FIRST_WAIT_SECONDS * 2.0**doublings, _LONGEST_WAIT_SECONDS), asked or 0)
