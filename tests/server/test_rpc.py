"""A model whose layers are divided between two RPC servers."""

import re
import socket
import subprocess
from contextlib import ExitStack, suppress

import pytest
from helpers import BUILD, Client, boundary_waste, wait_until

from tools.conversation import message, user, words
from tools.server import free_port

CHUNK = 64


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture
def hosts():
    ports = []
    with ExitStack() as stack:
        for _ in range(2):
            ports.append(free_port())
            command = [BUILD / "ggml-rpc-server", "--host", "127.0.0.1", "--port", str(ports[-1]), "-t", "1"]
            process = subprocess.Popen([*command, "-d", "CPU"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            wait_until(lambda: is_listening(ports[-1]))
        yield [f"127.0.0.1:{port}" for port in ports]


def split_over(hosts, shares):
    return ["--rpc", ",".join(hosts), "-ngl", 99, "-ts", shares, "-t", 1, "-c", 2048, "-np", 1, "-ub", CHUNK]


CHAT = [message("system", words(150, "system")), user(words(150, 1))]
FOLLOW_UP = [*CHAT, message("assistant", "Done."), user("Next.")]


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
