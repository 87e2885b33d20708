"""API keys, web pages, limits and hostile input."""

import json
import random
import socket
import urllib.request
from contextlib import ExitStack

import pytest
from helpers import CHAT, rounds, wait_until

from tools.conversation import user, words
from tools.server import HTTP, RefusedError
from tools.traffic import send_mangled

ONE, TWO = {"Authorization": "Bearer one"}, {"x-api-key": "two"}
BODY = {"prompt": "Secret " + words(100, 1), "n_predict": 1}


def status_of(server, path, body=None, headers=None):
    try:
        with server.open(path, body and json.dumps(body).encode(), headers) as reply:
            return reply.status
    except RefusedError as refusal:
        return refusal.status


def test_each_key_and_salt_has_a_cache_of_its_own(serve, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    server = serve("qwen35", "--api-key-file", tmp_path / "keys")
    for wrong in [None, {"Authorization": "Bearer "}, {"Authorization": "Bearer on"}]:
        assert status_of(server, "/completion", BODY, wrong) == status_of(server, "/slots", None, wrong) == 401

    def reused(key, **more):
        return server.post("/completion", BODY | more, key)["timings"]["cache_n"]

    assert [reused(ONE), reused(TWO), reused(ONE, cache_salt="a"), reused(ONE)] == [0, 0, 0, 100]
    server.restart()
    assert [reused(TWO, cache_salt="a"), reused(TWO)] == [0, 100]
    assert "Secret" not in server.log.read_text()


def test_a_slot_and_its_files_belong_to_one_key(serve, tmp_path):
    server = serve("qwen35", "--api-key", "one,two", "--slot-save-path", tmp_path, "-np", 1)
    server.post("/completion", BODY, ONE)
    name = {"filename": "chat"}
    assert json.load(server.open("/slots", None, TWO))[0]["n_tokens"] == 0
    assert server.post("/slots/0?action=erase", name, TWO)["n_erased"] == 0
    assert [status_of(server, "/slots/0?action=save", name, key) for key in (TWO, ONE)] == [400, 200]
    assert server.post("/slots/0?action=erase", name, ONE)["n_erased"] == 101
    assert [status_of(server, "/slots/0?action=restore", name, key) for key in (TWO, ONE)] == [400, 200]
    assert [server.post("/completion", BODY, key)["timings"]["cache_n"] for key in (TWO, ONE)] == [0, 100]


def test_idle_work_for_one_key_does_not_hand_it_anothers_conversation(serve, tmp_path):
    server = serve("qwen35", "--api-key", "one,two", "--slot-save-path", tmp_path, "-np", 1)
    server.post(CHAT, {"messages": [user("Hello")], "max_tokens": 1}, ONE)
    server.post("/completion", BODY, TWO)
    wait_until(lambda: "idle: " in server.log.read_text())
    assert json.load(server.open("/slots", None, ONE))[0]["n_tokens"] < 100
    assert status_of(server, "/slots/0?action=save", {"filename": "chat"}, ONE) == 400


def test_only_the_pages_that_are_allowed_get_in(serve):
    server = serve("llama", "--cors-origins", "https://chat.example, localhost")
    origins = ["https://chat.example", "http://localhost:3000", "https://chat.example.evil.example", "null"]
    assert [status_of(server, "/completion", BODY, {"Origin": origin}) for origin in origins] == [200, 200, 403, 403]
    asking = {"Origin": origins[0], "Access-Control-Request-Headers": "authorization"}
    with HTTP.open(urllib.request.Request(server.url + CHAT, headers=asking, method="OPTIONS")) as reply:
        assert [reply.headers[f"Access-Control-Allow-{name}"] for name in ("Origin", "Headers")] == list(
            asking.values()
        )


def test_connections_past_the_limit_are_told_so(serve):
    server = serve("llama")
    with ExitStack() as stalled:
        for _ in range(512):
            stalled.enter_context(socket.create_connection(("127.0.0.1", server.port))).send(b"POST /tokenize HTTP")
        wait_until(lambda: status_of(server, "/health") == 503)
    wait_until(lambda: status_of(server, "/health") == 200)


def test_a_client_that_stops_reading_does_not_hold_its_slot(serve):
    server = serve("llama", "-np", 1)
    flood = {"prompt": "Once", "n_predict": 400, "n_probs": 1000, "ignore_eos": True, "stream": True}
    with server.open("/completion", json.dumps(flood).encode()):
        assert server.post("/completion", BODY)["tokens_predicted"] == 1


def test_a_huge_prompt_is_refused_by_its_size_without_being_tokenized(serve):
    with pytest.raises(RefusedError) as refusal:
        serve("llama").post(CHAT, {"messages": [user("a " * 25_000_000)]})
    assert json.loads(refusal.value.body)["error"]["n_prompt_tokens"] == pytest.approx(50_000_000 / 4, rel=0.01)


def test_mangled_requests_get_an_answer_or_a_refusal(serve):
    server = serve("qwen35", "-c", 1024, "-t", 1)
    rng = random.Random(1)
    statuses = [send_mangled(server, rng) for _ in range(rounds(600))]
    assert set(statuses) == {200, 400}
