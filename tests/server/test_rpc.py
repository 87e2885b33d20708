"""A model whose layers are divided between two RPC servers."""

import re

import pytest
from helpers import BUILD, Client, boundary_waste

from tools.conversation import message, user, words
from tools.server import rpc_server

CHUNK = 64
CHAT = [message("system", words(150, "system")), user(words(150, 1))]
FOLLOW_UP = [*CHAT, message("assistant", "Done."), user("Next.")]


@pytest.fixture
def hosts():
    with rpc_server(BUILD) as first, rpc_server(BUILD) as second:
        yield [first, second]


def split_over(hosts, shares):
    return ["--rpc", ",".join(hosts), "-ngl", 99, "-ts", shares, "-t", 1, "-c", 2048, "-np", 1, "-ub", CHUNK]


def test_a_split_model_reuses_exactly_also_after_a_restart(hosts, serve, kind):
    client = Client(serve(kind, *split_over(hosts, "1,3"), "--exact", "-lv", 4), max_tokens=3)
    log = client.server.log.read_text()
    assert all(re.search(rf"{host}\] +(KV|RS) buffer size", log) for host in hosts), "each holds part of the state"

    client.ask(CHAT)
    client.ask([user("Take the slot.")])
    assert client.ask(FOLLOW_UP).waste <= CHUNK + boundary_waste(kind)
    client.server.restart()
    turn = client.ask([*FOLLOW_UP, message("assistant", "Done again."), user("Last.")])
    assert turn.waste <= CHUNK + boundary_waste(kind)
    assert turn.reply["timings"]["cache_disk_n"] == turn.reply["timings"]["cache_n"]
    client.assert_equal_to_cold()


def test_without_exact_it_resumes_but_not_under_another_split(hosts, serve):
    work = []
    for shares in ["1,1", "1,1", "1,3"]:
        client = Client(serve("qwen35", *split_over(hosts, shares)))
        turn = client.ask(CHAT)
        work.append(turn.work)
        client.server.stop()
    assert work[0] == work[2] == len(turn.tokens)
    assert work[1] <= boundary_waste("qwen35")
