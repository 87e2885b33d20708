"""Three replicas behind reprise-router, beside one server that gets the same requests."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from helpers import CHAT, MARKED, REPRISE, boundary_waste, tiny, wait_until

from tools.conversation import message, user, words
from tools.replay import shared_length
from tools.server import RefusedError, Server, free_port, running

FLAGS = ["--alias", "qwen", "-c", "8192", "-t", "1", "--api-key", "secret"]
KEY = {"Authorization": "Bearer secret"}
CONVERSATIONS, TURNS = 6, 28
HALF = TURNS // 2
SYSTEM_TOKENS = 50  # at most; all conversations share them
# A turn of each conversation, then the next turn of each. The order rotates, so that taking replicas in turn fails.
ORDER = [((place + turn) % CONVERSATIONS, turn) for turn in range(TURNS) for place in range(CONVERSATIONS)]
BEFORE, AFTER = ORDER[: HALF * CONVERSATIONS], ORDER[HALF * CONVERSATIONS :]


def chat_at(number, turn):
    chat = [message("system", words(40, "system")), user(words(300, number))]
    for earlier in range(turn):
        chat += [message("assistant", words(10, f"{number} {earlier}")), user(words(30, f"output {number} {earlier}"))]
    return chat


def ask(server, number, turn):
    return server.post(CHAT, MARKED | {"model": "qwen", "messages": chat_at(number, turn), "max_tokens": 3}, KEY)


def total(replies, field, requests=ORDER):
    return sum(replies[request]["timings"][field] for request in requests)


class Router(Server):
    ready_path = "/readiness"


@pytest.fixture
def route(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    routers = []

    def start(replicas):
        urls = [replica.url for replica in replicas]
        flags = ["--api-key", "secret", "--prometheus-port", str(free_port())]
        router = Router(["packaging/reprise-router", *urls, *flags], tmp_path)
        routers.append(router)
        wait_until(lambda: router.get("/readiness")["healthy_workers"] == len(replicas))
        return router

    yield start
    for router in routers:
        router.stop(signal.SIGKILL)


@pytest.fixture(scope="module")
def alone():
    with running(REPRISE, "serve", "-m", tiny("qwen35"), *FLAGS) as server:
        return {request: ask(server, *request) for request in ORDER}


@pytest.mark.parametrize("folders", ["shared", "separate"])
def test_conversations_keep_their_reuse_and_answers_when_a_replica_is_killed(serve, route, alone, tmp_path, folders):
    names = "aaa" if folders == "shared" else "abc"
    replicas = [serve("qwen35", *FLAGS, "--cache-dir", tmp_path / name) for name in names]
    router = route(replicas)
    replies, served_by = {}, {}

    def replay(requests):
        def answered():
            return Counter({replica: replica.log.read_text().count("slot ") for replica in replicas})

        for request in requests:
            before = answered()
            replies[request] = ask(router, *request)
            wait_until(lambda before=before: answered() - before)
            (served_by[request],) = answered() - before

    replay(BEFORE)
    homes = [served_by[number, HALF - 1] for number in range(CONVERSATIONS)]
    victim = max(homes, key=homes.count)
    time.sleep(2)  # the quiet after which a conversation is on disk
    victim.stop(signal.SIGKILL)
    replay(AFTER)
    victim.start()  # for the fixture, which expects an orderly end

    moved = [number for number, home in enumerate(homes) if home is victim]
    print(f"\n{folders} folders, {len(moved)} conversations moved")
    for field in ["cache_n", "prompt_n"]:
        print(f"{field}: {total(replies, field)}; one server: {total(alone, field)}")
    assert [replies[request]["choices"] for request in ORDER] == [alone[request]["choices"] for request in ORDER]
    assert total(replies, "cache_n") >= 0.9 * total(alone, "cache_n")
    assert total(replies, "prompt_n", BEFORE) <= 1.1 * total(alone, "prompt_n", BEFORE)
    for number in moved:
        chats = [{"messages": chat_at(number, turn), "return_tokens": True} for turn in (HALF - 1, HALF)]
        last, current = (victim.post(f"{CHAT}/input_tokens", chat, KEY)["tokens"] for chat in chats)
        timings = replies[number, HALF]["timings"]
        if folders == "shared":
            assert timings["cache_n"] >= shared_length(last, current) - boundary_waste("qwen35")
            assert timings["cache_disk_n"] >= timings["cache_n"] - SYSTEM_TOKENS
        else:
            assert timings["cache_n"] <= SYSTEM_TOKENS


def test_each_dialect_streams_the_same_answer_through_the_router(serve, route):
    replica = serve("qwen35", *FLAGS)
    router = route([replica])
    tool = {"name": "weather", "description": "The forecast."}
    schema = {"type": "object", "properties": {"days": {"type": "integer"}, "city": {"type": "string"}}}
    function, chat = tool | {"parameters": schema}, [user(words(30, 1))]
    for path, body in [
        (CHAT, {"messages": chat, "max_tokens": 8, "tools": [{"type": "function", "function": function}]}),
        ("/v1/responses", {"input": chat, "max_output_tokens": 8, "tools": [{"type": "function"} | function]}),
        ("/v1/messages", {"messages": chat, "max_tokens": 8, "tools": [tool | {"input_schema": schema}]}),
        ("/v1/completions", {"prompt": words(30, 1), "max_tokens": 8}),
    ]:
        body |= {"model": "qwen", "temperature": 0}
        direct, routed = (
            [event.get("choices") or event.get("delta") for event in server.stream(path, body, KEY)]
            for server in (replica, router)
        )
        assert sum(map(bool, direct)) > 4
        assert routed == direct


def test_no_one_without_the_key_can_register_a_replica(serve, route):
    replica = serve("qwen35", *FLAGS)
    for key in [[], ["--api-key", ""]]:
        result = subprocess.run(
            ["packaging/reprise-router", replica.url, *key], capture_output=True, text=True, timeout=20
        )
        assert result.returncode == 2 and "--api-key KEY" in result.stderr
    with pytest.raises(RefusedError, match="401"):
        route([replica]).post("/workers", {"url": replica.url})
