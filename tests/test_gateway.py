"""The gateway, through real agents and sockets: limits, faults and evidence."""

import asyncio
import json
import re
import socketserver
import ssl
import sys
import tarfile
import threading

import pytest
import trustme
from aiohttp import web
from attrs import evolve

from harness.gateway.scripted import ToolCall, frames
from harness.records.rows import Tokens
from scripts import everything, reader
from support import CASE, PLAN, PROVIDER_KEY, cases, free_port

COUNTED = Tokens(input=30, cached=10, output=5)
CHAT = {"adapter": "chat", "executable": None, "model": "m"}
ASK_ONCE = "status, text = ask(%s); answer('8080'); sys.exit(status != 200)"


def ok(asked):
    return evolve(asked.say("8080"), tokens=COUNTED)


def through(shop, model, code, **plan):
    shop.agent(code)
    shop.plan(**{"provider": model.provider, "runtime": {"model": "m"}} | plan)


def test_the_makers_own_clients_work_on_all_three_apis_plain_and_streamed(shop, serve):
    model = serve(ok)
    clients = """
        import anthropic, openai
        said, user = [], [{"role": "user", "content": "hi"}]
        client = openai.OpenAI()
        said.append(client.responses.create(model="m", input="hi").output_text)
        *_, last = client.responses.create(model="m", input="hi", stream=True)
        said.append(last.response.output_text)
        whole = client.chat.completions.create(model="m", messages=user)
        said.append(whole.choices[0].message.content)
        chunks = client.chat.completions.create(model="m", messages=user, stream=True)
        said.append("".join(chunk.choices[0].delta.content or "" for chunk in chunks))
        client = anthropic.Anthropic(base_url=os.environ["ANTHROPIC_BASE_URL"].removesuffix("/v1"))
        said.append(client.messages.create(model="m", max_tokens=77, messages=user).content[0].text)
        with client.messages.stream(model="m", max_tokens=77, messages=user) as stream:
            said.append(stream.get_final_text())
        assert client.messages.count_tokens(model="m", messages=user).input_tokens > 0
        answer("8080" if said == ["8080"] * 6 else str(said))
    """
    prices = {"m": {"input": 2.0, "cached": 1.0, "output": 10.0}}
    through(shop, model, "", prices=prices, limits={"usd": 1, "output_tokens_per_request": 500})
    shop.agent(clients, python=sys.executable)
    shop.run()
    (row,) = shop.rows()
    assert (row["verdict"], row["model"]["observed"]) == ("correct", "m")
    assert row["usage"] == {
        "input_tokens": 180,
        "cached_tokens": 60,
        "output_tokens": 30,
        "usd": 0.0006,
    }
    assert [asked.dialect.cap(asked.body) for asked in model.asked] == [500] * 4 + [77] * 2
    assert all(PROVIDER_KEY in str(list(asked.request.headers.values())) for asked in model.asked)


def rejecting(status, message="no", **headers):
    return lambda asked: web.json_response(
        {"error": {"message": message}}, status=status, headers=headers
    )


def breaking_off(*, stall):
    async def script(asked):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(asked.request)
        await response.write(next(frames(asked, ok(asked))))
        await asyncio.sleep(60 if stall else 0.05)
        asked.request.transport.close()
        return response

    return script


@pytest.mark.parametrize(
    ("script", "outcome", "event", "keeps_reserve"),
    [
        pytest.param(
            rejecting(401, f"bad key {PROVIDER_KEY}"), "provider_error", "rejected", False, id="401"
        ),
        pytest.param(rejecting(429), "provider_error", "rejected", False, id="429"),
        pytest.param(rejecting(500), "provider_error", "rejected", False, id="500"),
        pytest.param(breaking_off(stall=False), "provider_error", "cut", True, id="cut"),
        pytest.param(breaking_off(stall=True), "limit", "cut", True, id="stalled"),
        pytest.param(
            lambda a: evolve(ok(a), tokens=None), "completed", "answered", True, id="no usage"
        ),
        pytest.param(lambda a: evolve(ok(a), capped=True), "limit", "answered", False, id="capped"),
    ],
)
@pytest.mark.parametrize("path", ["/responses", "/chat/completions", "/messages"])
def test_each_fault_is_settled_by_its_own_rule(
    shop, serve, script, outcome, event, keeps_reserve, path
):
    body = {
        "model": "m",
        "stream": True,
        "input" if path == "/responses" else "messages": [{"role": "user"}],
    }
    code = f"status, text = post({body!r}, {path!r}); answer(text); sys.exit(status != 200)"
    through(shop, serve(script), code, limits={"tokens": 50_000, "seconds_per_call": 2})
    shop.run(expect=0 if outcome == "completed" else 4)
    (row,), (reserved, settled) = shop.rows(), shop.journal("requests")
    reserve = reserved["tokens"]["input"] + 16_000
    assert (row["outcome"], settled["event"]) == (outcome, event)
    assert (row["usage"] is None) == keeps_reserve
    assert row["charged"]["tokens"] == (
        reserve if keeps_reserve else 35 if settled["capped"] else 0
    )
    assert PROVIDER_KEY.encode() not in shop.stored_bytes()


def test_a_provider_that_cannot_be_reached_costs_nothing(shop):
    shop.plan(
        runtime=CHAT,
        provider={"url": f"http://127.0.0.1:{free_port()}/v1"},
        limits={"tokens": 50_000},
    )
    shop.run(expect=4)
    assert [(row["outcome"], row["charged"]["tokens"]) for row in shop.rows()] == [
        ("provider_error", 0)
    ]


def test_bytes_are_passed_on_as_they_arrive(shop, serve):
    seen = shop.folder / "launches-seen"

    async def waits_for_the_agent(asked):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(asked.request)
        for frame in frames(asked, ok(asked)):
            await response.write(frame)
            while not seen.exists():
                await asyncio.sleep(0.01)
        return response

    code = """
        import urllib.request
        body = json.dumps({"model": "m", "stream": True, "messages": []}).encode()
        headers = {"x-api-key": os.environ["PROVIDER_KEY"]}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        reply = urllib.request.urlopen(urllib.request.Request(url, body, headers))
        assert reply.readline().startswith(b"data:")
        open(LAUNCHES + "-seen", "w"); reply.read(); answer("8080")
    """
    through(shop, serve(waits_for_the_agent), code)
    shop.run()
    assert shop.rows()[0]["usage"]["input_tokens"] == 30


def test_the_agent_has_a_token_of_its_own_for_known_paths_alone(shop, serve):
    model = serve(ok)
    shop.corpus(cases(2))
    code = """
        old = open(LAUNCHES + "-token").read() if launch == 2 else "wrong"
        open(LAUNCHES + "-token", "w").write(os.environ["OPENAI_API_KEY"])
        replies = post({}, key=old), post({}, "/files"), post({}, "/../admin/responses"), post([])
        statuses = [status for status, _ in replies]
        answer(json.dumps([statuses, [v for v in os.environ.values() if v.startswith("sk-")]]))
    """
    through(shop, model, code)
    shop.run()
    assert [json.loads(row["answer"]) for row in shop.rows()] == [[[401, 404, 404, 400], []]] * 2
    assert not model.asked


@pytest.mark.parametrize(
    ("path", "body", "why"),
    [
        ("/responses", {"previous_response_id": "r"}, "previous_response_id"),
        ("/chat/completions", {"max_tokens": 0}, "cap of 0"),
        ("/responses", {"tools": [{"type": "web_search"}]}, "web_search"),
        (
            "/responses",
            {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]},
            "input_file",
        ),
        (
            "/chat/completions",
            {"messages": [{"content": [{"type": "image_url", "image_url": {"url": "x"}}]}]},
            "URL",
        ),
        ("/messages", {"tools": [{"type": "web_search_20250305"}]}, "hosted tool"),
    ],
)
def test_a_request_that_its_bytes_cannot_bound_is_refused_in_a_metered_run(
    shop, serve, path, body, why
):
    model = serve(ok)
    through(shop, model, f"post({body!r}, {path!r}); answer('8080')", limits={"tokens": 50_000})
    assert why in shop.run(expect=4).json["report"]["reasons"][0]
    assert not model.asked


def test_a_call_limit_too_small_for_the_first_request_stops_the_run_and_names_one_that_fits(
    shop, serve
):
    model = serve(ok)
    shop.corpus(cases(2))
    through(shop, model, ASK_ONCE % "", kind="study", limits={"tokens_per_call": 1000})
    reason = shop.run(expect=4).json["report"]["reasons"][0]
    assert [(row["outcome"], row["counted"]) for row in shop.rows()] == [("interrupted", False)]
    smallest = int(re.search(r"would fit is (\d+)", reason)[1])
    for run, limit, code in (("r2", smallest - 1, 4), ("r3", smallest, 0)):
        through(shop, model, ASK_ONCE % "", run_id=run, limits={"tokens_per_call": limit})
        shop.run(expect=code)


def test_a_request_waits_when_only_other_reserves_are_in_its_way(shop, serve):
    in_flight = []

    async def slow(asked):
        in_flight.append(1)
        model.most = max(model.most, len(in_flight))
        await asyncio.sleep(0.3)
        in_flight.pop()
        return ok(asked)

    model = serve(slow)
    model.most = 0
    code = """
        from concurrent.futures import ThreadPoolExecutor
        statuses = {status for status, _ in ThreadPoolExecutor(4).map(ask, "abcd")}
        answer("8080" if statuses == {200} else "refused")
    """
    through(shop, model, code, limits={"tokens": 40_000})
    shop.run()
    assert (shop.rows()[0]["verdict"], model.most, model.counted) == ("correct", 2, 140)


def test_a_call_that_timed_out_waiting_for_a_neighbours_reserve_is_not_the_agents_failure(
    shop, serve
):
    async def slow_at_first(asked):
        await asyncio.sleep(5 * (len(model.asked) <= 2))
        return ok(asked)

    model = serve(slow_at_first)
    shop.corpus(cases(2))
    limits = {"tokens": 30_000, "seconds_per_call": 7.5}
    through(shop, model, ASK_ONCE % "", kind="study", concurrency=2, limits=limits)
    shop.run(expect=None)
    assert [(row["cause"], row["counted"]) for row in shop.rows()[:2]] == [
        ("finished", True),
        ("queue", False),
    ]


def test_an_allowance_used_up_on_rejections_is_the_providers_failure(shop, serve):
    through(
        shop,
        serve(rejecting(400)),
        "while 'harness' not in ask()[1]: pass",
        limits={"requests_per_call": 3},
    )
    shop.run(expect=4)
    assert shop.rows()[0]["outcome"] == "provider_error"


def test_a_longer_history_reserves_the_last_count_and_the_new_bytes(shop, serve):
    code = """
        messages = [{"role": "user", "content": "x" * 5000}]
        for more in ("a", "b"):
            post({"model": "m", "messages": messages})
            messages.append({"role": "user", "content": more})
        ask("y" * 5000); answer("8080")
    """
    through(shop, serve(ok), code)
    shop.run()
    first, longer, other = (
        r["tokens"]["input"] for r in shop.journal("requests") if r["event"] == "reserved"
    )
    assert (first > 5000, 35 < longer < 100, other > 5000) == (True, True, True)


@pytest.mark.parametrize(
    ("answered_by", "code"), [("m-2026-01-31", 0), ("m-20260131", 0), ("m-mini", 4), ("m-2", 4)]
)
def test_only_the_requested_model_or_its_snapshot_is_scored(shop, serve, answered_by, code):
    through(shop, serve(lambda asked: evolve(ok(asked), model=answered_by)), ASK_ONCE % "")
    shop.run(expect=code)
    assert shop.rows()[0]["model"] == {"requested": "m", "observed": answered_by}


@pytest.mark.parametrize(("served_by", "code"), [("DeepInfra", 0), ("Together", 4), (None, 4)])
def test_a_pinned_openrouter_provider_is_sent_and_checked(shop, serve, served_by, code):
    reply = {"provider": served_by, "model": "m", "choices": [{"message": {"content": "8080"}}]}
    model = serve(lambda asked: web.json_response(reply))
    shop.plan(runtime=CHAT, provider=model.provider | {"route": "deepinfra/fp8"})
    shop.run(expect=code)
    pinned = {"order": ["deepinfra/fp8"], "only": ["deepinfra/fp8"], "allow_fallbacks": False}
    assert model.asked[0].body["provider"] == pinned


def test_tls_is_verified_and_the_usual_proxy_and_ca_settings_are_honoured(shop, serve):
    model, authority, tunnels = serve(ok), trustme.CA(), []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(bundle := str(shop.folder / "ca.pem"))

    class Proxy(socketserver.StreamRequestHandler):
        """Accepts a tunnel, and answers it as the provider would."""

        def handle(self):
            tunnels.append(self.rfile.readline())
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with (
                context.wrap_socket(self.request, server_side=True) as secure,
                secure.makefile("rb") as request,
            ):
                while request.readline().strip():
                    pass
                body = json.dumps({"choices": [{"message": {"content": "8080"}}]}).encode()
                secure.sendall(
                    b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
                )
                request.read()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        shop.env["HTTPS_PROXY"] = f"http://127.0.0.1:{proxy.server_address[1]}"
        provider = {"url": f"https://localhost:{model.port}/v1"}
        shop.plan(runtime=CHAT, provider=provider)
        assert "certificate" in shop.run(expect=4).json["report"]["reasons"][0]
        shop.plan(run_id="r2", runtime=CHAT, provider=provider)
        shop.run(env={"SSL_CERT_FILE": bundle})
        proxy.shutdown()
    assert [line.split()[:2] for line in tunnels] == [
        [b"CONNECT", b"localhost:%d" % model.port]
    ] * 2


def test_the_chat_agent_reads_and_runs_tools_but_has_no_shell_and_stays_in_its_room(shop, serve):
    shop.write("bin/notes", '#!/bin/sh\necho "notes on $1"\n', executable=True)
    outside = str(shop.root / "corpus/cases.json")

    def also(asked):
        refused = [
            ToolCall("shell", {"command": "true"}),
            ToolCall("run_tool", {"name": "id"}),
            asked.read(outside),
        ]
        return [asked.run("notes ports"), ToolCall("list_files", {}), *refused]

    model = serve(reader(then=also))
    arms = {"a": {"tools": {"notes": "../bin/notes"}, "must_use": ["notes"]}}
    shop.plan(runtime=CHAT, provider=model.provider, arms=arms, checks={"reads": "required"})
    shop.run()
    results = [message["content"] for message in model.asked[-1].body["messages"][3:]]
    assert results[:3] == ["PORT = 8080\n", "notes on ports\n", "./app/config.py\n"]
    assert [result.startswith("error:") for result in results[3:]] == [True] * 3
    assert shop.rows()[0]["reads"]["app/config.py"]["sent"] is True


@pytest.mark.parametrize("steps", ["tools", "json"])
def test_a_rehearsal_needs_no_lock_or_key_and_leaves_no_run(shop, serve, steps):
    model = serve(ok)
    shop.write("bin/notes", "#!/bin/sh\n", executable=True)
    arms = {"a": {"tools": {"notes": "../bin/notes"}, "must_use": ["notes"]}}
    shop.plan(
        runtime=CHAT | {"settings": {"steps": steps}},
        provider=model.provider,
        arms=arms,
        checks={"reads": "required"},
    )
    before = set(shop.folder.rglob("*"))
    assert (
        "1 of 1 files read, ran notes" in shop.cli("rehearse", PLAN, env={"PROVIDER_KEY": None}).out
    )
    assert (set(shop.folder.rglob("*")), model.asked) == (before, [])


def test_a_rehearsal_passes_no_secret_and_refuses_what_it_cannot_point_at_its_model(shop, serve):
    assert shop.problem("rehearse", PLAN) == "cannot-rehearse"
    assert not shop.launches
    through(
        shop,
        serve(ok),
        "ask(); answer(''); sys.exit('TOKEN' in os.environ)",
        runtime={"secrets": ["TOKEN"]},
    )
    shop.cli("rehearse", PLAN, env={"TOKEN": "a-real-secret"})


def test_a_changed_context_is_halted_before_it_is_paid_for_kept_retried_and_not_counted(
    shop, serve
):
    model = serve(ok)
    shop.corpus([CASE | {"id": name, "question": f"Question {name}?"} for name in "abc"])
    code = """
        system = {"role": "system", "content": "Be odd." if launch == 2 else "Be plain."}
        post({"model": "m", "messages": [system, {"role": "user", "content": request()["prompt"]}]})
        print(launch, file=sys.stderr); answer("8080")
    """
    through(
        shop,
        model,
        code,
        kind="study",
        retries=1,
        checks={"context": "first-call"},
        keep={"transcripts": True},
    )
    shop.run()
    _, halted, retried, _ = shop.rows()
    assert (halted["outcome"], halted["counted"], halted["context_differs"]) == (
        "check_failed",
        False,
        ["system"],
    )
    assert (retried["case"], retried["attempt"], retried["counted"]) == (halted["case"], 2, True)
    assert not any("Be odd." in everything(asked) for asked in model.asked)
    assert shop.cli("export", "runs/r1", "--json").json["withheld"] == 3
    with tarfile.open(shop.root / "reports/r1.tar.gz") as archive:
        assert halted["context"]["text"] not in " ".join(archive.getnames())
    assert shop.cli("export", "runs/r1", "--json", "--publish-private").json["withheld"] == 0
