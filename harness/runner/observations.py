"""What a runtime's output and the gateway say of a call, as the fields of an `Observation`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from attrs import evolve

from harness.agents.base import Stream
from harness.agents.probes.trace import Trace
from harness.base import ceilings
from harness.base.scrub import Scrubber
from harness.records.lock import Entry
from harness.records.rows import Read
from harness.sandbox.capture import Capture

if TYPE_CHECKING:
    from harness.gateway.call import GatewayCall

# Enough for an answer at its cap in any script, and for the line that explains a failure.
ANSWER_BYTES = 8 * ceilings.ANSWER_CHARACTERS + 16


def from_plain_output(stdout: Capture, files: Mapping[str, Entry]) -> dict[str, Any]:
    """A runtime with no events gives an answer, and shows no read."""
    text = stdout.data()[:ANSWER_BYTES].decode(errors="replace")
    return {
        "reads": {path: Read(supplied_sha256=entry.sha256) for path, entry in files.items()},
        **_answer(text, scrubbed=stdout.scrubbed),
    }


def from_stream(stream: Stream, trace: Trace, scrubber: Scrubber) -> dict[str, Any]:
    answer: dict[str, Any] = {}
    if stream.answer_lost:
        answer = {"answer": "", "answer_cut": True}
    elif stream.answer is not None:
        held_secret = scrubber.finds(stream.answer.encode(errors="replace"))
        answer = _answer(scrubber.text(stream.answer), scrubbed=held_secret)
    return {
        **answer,
        "models_seen": tuple(map(scrubber.text, stream.models)),
        "helper_models": tuple(map(scrubber.text, stream.helper_models)),
        "provider_ids": tuple(map(scrubber.text, stream.ids)),
        "reported": stream.tokens,
        "reported_by_helpers": {
            scrubber.text(model): used for model, used in stream.tokens_by_helper.items()
        },
        "tokens_at_least": stream.tokens_at_least,
        "usd_estimate": stream.usd_estimate,
        "reads": trace.reads,
        "tools_used": tuple(sorted(trace.uses.succeeded)),
        "denied": stream.denied,
        "named_outside": trace.named_outside,
        "events": tuple(trace.events),
        "events_dropped": trace.events_dropped,
    }


def from_gateway(
    gateway_call: "GatewayCall",
    seen: Mapping[str, Any],
    repository: Mapping[str, Entry],
    content: Callable[[str], bytes],
) -> dict[str, Any]:
    """Adds to what was `seen` in the runtime's output."""
    assert gateway_call.evidence is not None
    replies, evidence, reads = gateway_call.reply_ids, gateway_call.evidence, dict(seen["reads"])
    for path in sorted(evidence.sent & repository.keys() - reads.keys()):  # as an instruction file
        reads[path] = Read(supplied_sha256=repository[path].sha256, in_repository=True)
    for path, read in reads.items():
        if read.in_repository and read.read == "confirmed":
            evidence.look_back(path, content(read.supplied_sha256))
    models = (*gateway_call.models, *seen.get("models_seen", ()))
    helpers = (*gateway_call.helper_models, *seen.get("helper_models", ()))
    return {
        "context": gateway_call.evidence.context,
        "scrubbed": (
            *seen.get("scrubbed", ()),
            *(["reply"] if gateway_call.scrubbed_a_reply else []),
        ),
        "models_seen": tuple(dict.fromkeys(models)),
        "helper_models": tuple(dict.fromkeys(helpers)),
        # The stream shows some of the same replies, and the conversation's id besides.
        "provider_ids": (
            *replies,
            *(name for name in seen.get("provider_ids", ()) if name not in replies),
        ),
        "reads": {path: evolve(read, sent=path in evidence.sent) for path, read in reads.items()},
    }


def _answer(text: str, *, scrubbed: bool) -> dict[str, Any]:
    limit = ceilings.ANSWER_CHARACTERS
    return {
        "answer": text[:limit],
        "answer_cut": len(text) > limit,
        "scrubbed": ("answer",) if scrubbed else (),
    }
