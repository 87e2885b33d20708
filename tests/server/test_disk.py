"""The disk tier, through restarts, crashes and damage, and `reprise cache`."""

import json
import random
import shutil
import signal
import threading
import time
from contextlib import suppress
from http.client import HTTPException

import pytest
from helpers import Client, boundary_waste, rounds, run, tiny

from tools.conversation import message, user, words

CHAT = [message("system", words(400, "system")), user(words(300, 1))]
FOLLOW_UP = [*CHAT, message("assistant", "Done."), user("Next.")]


def cache(home, *arguments):
    result = run("cache", *arguments, "--json", home=home)
    return result.returncode, json.loads(result.stdout)


def entries(home):
    return sorted(path for path in (home / "reprise").glob("prompts-*/*") if path.suffix in (".rows", ".snap"))


def assert_no_space_is_leaked(home):
    _, stats = cache(home, "stats")
    assert stats["bytes"] == sum(-(-path.stat().st_size // 4096) * 4096 + 1024 for path in entries(home))


def test_a_conversation_that_was_quiet_for_two_seconds_survives_kill_9(client, kind):
    client.ask(CHAT)
    time.sleep(2)
    client.server.restart(signal.SIGKILL)
    turn = client.ask(FOLLOW_UP)
    assert turn.waste <= boundary_waste(kind)
    assert turn.reply["timings"]["cache_disk_n"] == turn.reply["timings"]["cache_n"]
    assert client.ask([CHAT[0], user("Another chat.")]).waste <= boundary_waste(kind)


def test_two_servers_share_one_folder(serve):
    first, second = Client(serve("qwen35")), Client(serve("qwen35"))
    first.ask(CHAT)
    time.sleep(2)
    assert second.ask(FOLLOW_UP).work < 30
    second.assert_equal_to_cold()


@pytest.mark.parametrize(
    "change",
    ["weights", ["-ctk", "q8_0"], ["--rope-freq-base", "1000"], ["--rope-scaling", "yarn", "--rope-scale", "2"]],
)
def test_state_is_not_used_under_another_identity(serve, tmp_path, change):
    model = shutil.copy(tiny("qwen35"), tmp_path / "model.gguf")
    before = Client(serve("qwen35", model=model))
    before.ask(CHAT)
    before.server.stop()
    if change == "weights":
        with model.open("r+b") as file:
            file.seek(-1000, 2)
            file.write(b"\x11")
    after = Client(serve("qwen35", *([] if change == "weights" else change), model=model))
    assert after.ask(CHAT).reply["timings"]["cache_n"] == 0


def test_the_same_weights_are_known_under_another_name_and_context_size(serve, tmp_path):
    before = Client(serve("qwen35"))
    before.ask(CHAT)
    before.server.stop()
    after = Client(serve("qwen35", "-c", 4096, "-t", 1, model=shutil.copy(tiny("qwen35"), tmp_path / "copy.gguf")))
    assert after.ask(FOLLOW_UP).work < 30
    after.assert_equal_to_cold()


def growing_chat(number, turns):
    chat = [CHAT[0], user(words(200, number))]
    for turn in range(turns):
        chat += [message("assistant", "Done."), user(words(150, f"{number} {turn}"))]
    return chat


def test_kill_9_at_random_moments(serve, tmp_path):
    rng = random.Random(1)
    server = serve("qwen35", "--cache-disk", 24)
    client = Client(server)
    for number in range(rounds(4)):
        # Some kills must come late enough to meet a snapshot being written.
        killer = threading.Timer(rng.uniform(0, 1.6 if number % 4 == 0 else 0.3), server.process.kill)
        killer.start()
        with suppress(OSError, HTTPException, json.JSONDecodeError):
            for turn in range(10**6):
                Client(server).ask(growing_chat(f"{number} {turn // 5}", turn % 5))
        killer.join()
        server.restart(signal.SIGKILL)
        client.sent.clear()
        for turn in rng.sample(range(15), 3):
            client.ask(growing_chat(f"{number} {turn // 5}", turn % 5))
        client.assert_equal_to_cold()
    assert server.stop() == 0
    assert_no_space_is_leaked(tmp_path)
    assert cache(tmp_path, "check")[1]["damaged"] == 0


def test_random_damage_to_any_file(serve, tmp_path):
    rng = random.Random(1)
    client = Client(serve("qwen35"))
    chats = [growing_chat(number, 2) for number in range(3)]
    expected = [client.ask(chat).reply["choices"][0]["logprobs"] for chat in chats]
    for _ in range(rounds(4)):
        assert client.server.stop() == 0
        victim = rng.choice(sorted(path for path in (tmp_path / "reprise").rglob("*") if path.is_file()))
        content = bytearray(victim.read_bytes())
        at = rng.randrange(len(content))
        if rng.random() < 0.5:
            content[at] ^= 1 << rng.randrange(8)
        else:
            content[at:] = rng.choice([b"", bytes(len(content) - at)])
        victim.write_bytes(content)
        client.server.start()
        assert [client.ask(chat).reply["choices"][0]["logprobs"] for chat in chats] == expected
    client.server.restart()
    assert max(client.ask(chat).work for chat in chats) <= 8, "it has healed"
    assert client.server.stop() == 0
    assert_no_space_is_leaked(tmp_path)


def test_with_no_disk_budget_nothing_is_written(serve, tmp_path):
    client = Client(serve("qwen35", "--cache-disk", 0))
    client.ask(CHAT)
    client.server.stop()
    assert not (tmp_path / "reprise").exists()


def test_the_cache_command(serve, tmp_path):
    client = Client(serve("qwen35"))
    lengths = [len(client.ask([user(words(300 * number, number))]).tokens) for number in (1, 2, 3)]
    client.server.stop()

    _, listed = cache(tmp_path, "list")
    assert set(lengths) <= {entry["tokens"] for entry in listed}
    assert {entry["model"] for entry in listed} == {"qwen35-tiny.gguf"}
    assert str(lengths[0]) in run("cache", "list", home=tmp_path).stdout
    assert cache(tmp_path, "check")[0] == 0

    snapshot = next(path for path in entries(tmp_path) if path.suffix == ".snap")
    snapshot.write_bytes(snapshot.read_bytes()[:-200] + bytes(200))
    status, report = cache(tmp_path, "check")
    assert (status, report["damaged"], snapshot.exists()) == (1, 1, False)

    assert cache(tmp_path, "prune", "--older-than", 1)[1]["freed_bytes"] == 0
    assert "at most 65535" in run("cache", "prune", "--older-than", 65536, home=tmp_path).stderr
    assert cache(tmp_path, "prune", "--cache-disk", 0)[1]["freed_bytes"] == report["bytes"]
    client.server.start()
    client.ask(CHAT)
    client.server.stop()
    assert cache(tmp_path, "clear")[1]["bytes"] == 0
    assert entries(tmp_path) == []
