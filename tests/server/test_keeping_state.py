"""Good state outlasts side requests, disconnects and tight budgets."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest
from helpers import CHAT, Client, boundary_waste, wait_until

from tools.conversation import message, user, words

SYSTEM = message("system", words(600, "system"))


def wait_until_idle(server):
    wait_until(lambda: not any(slot["is_processing"] for slot in server.get("/slots")))


def test_two_chats_and_a_title_request_take_turns_in_one_slot(serve, kind):
    client = Client(serve(kind, "-np", 1))
    a, b = [SYSTEM, user("Alpha " + words(100, "a"))], [SYSTEM, user("Beta " + words(100, "b"))]
    client.ask(a)
    later = [
        b,
        [user("Give this a title.")],
        *([*chat, message("assistant", "Done."), user("Next.")] for chat in (a, b)),
    ]
    assert max(client.ask(chat).waste for chat in later) <= boundary_waste(kind)
    client.assert_equal_to_cold()


def test_a_client_gives_up_during_a_prefill_again_and_again(client):
    chat = [user(words(9000, 1))]
    resumed, reached = [], []
    for _ in range(3):
        with closing(
            client.server.stream(
                CHAT,
                {"messages": chat, "return_progress": True}
                | client.defaults
                | {"logprobs": False, "top_logprobs": None},
            )
        ) as events:
            progress = [event["prompt_progress"] for event in islice(events, 3)]
        wait_until_idle(client.server)
        resumed.append(progress[0]["cache"])
        reached.append(progress[-1]["processed"])
    resumed.append(client.ask(chat).reply["timings"]["cache_n"])
    assert reached[-1] < 9000, "it was cut short every time"
    assert all(later >= earlier for earlier, later in zip(reached, resumed[1:], strict=True))


@pytest.mark.parametrize("keeps_partial_answer", [False, True])
def test_a_client_aborts_an_answer_and_goes_on(client, kind, keeps_partial_answer):
    chat = [SYSTEM, user("Tell me everything.")]
    with closing(client.server.stream(CHAT, client.defaults | {"messages": chat, "max_tokens": 20000})) as events:
        partial = "".join(event["choices"][0]["delta"].get("content") or "" for event in islice(events, 30))
    wait_until(lambda: "cancelled after" in client.server.log.read_text())
    history = len(client.server.tokens(client.defaults | {"messages": chat}))
    turn = client.ask([*chat, message("assistant", partial if keeps_partial_answer else ""), user("Go on.")])
    assert turn.reply["timings"]["cache_n"] >= history - 12


def test_nothing_of_one_chat_shows_in_another(client):
    for chat in range(10):
        client.ask([user(f"Remember marker{chat}. {words(150, chat)}")], max_tokens=10)
    with ThreadPoolExecutor(2) as pair:
        list(
            pair.map(lambda number: client.ask([user(words(20 + number, f"fresh {number}"))], max_tokens=5), range(40))
        )
    client.assert_equal_to_cold(last=40)


def test_a_prompt_computed_beside_a_stream_is_extended_later(client, kind):
    chat = [user(words(1500, 1))]
    with closing(
        client.server.stream("/completion", {"prompt": "Once", "n_predict": 20000, "ignore_eos": True})
    ) as events:
        next(events)
        client.ask(chat)
    assert client.ask([*chat, message("assistant", "Yes."), user("More.")]).waste <= boundary_waste(kind)


def test_the_system_prompt_outlasts_fifty_turns_in_a_small_budget(serve, kind):
    client = Client(serve(kind, "--cache-ram", 4 if kind == "gemma4" else 1, "--cache-disk", 0))
    chat = [SYSTEM]
    for turn in range(50):
        chat += [user(words(80, turn)), message("assistant", words(20, f"answer {turn}"))]
        client.ask(chat[:-1])
    for other in range(4):  # so that no slot still holds it
        client.server.post("/completion", {"prompt": "x", "n_predict": 1, "id_slot": other})
    assert client.ask([SYSTEM, user("Summary so far: " + words(50, "summary"))]).waste <= boundary_waste(kind)
    client.assert_equal_to_cold(last=3)


def test_reuse_shrinks_gradually_when_a_conversation_outgrows_the_budget(serve, kind):
    reused = []
    for budget in (6, 12) if kind == "gemma4" else (1, 2):
        client = Client(serve(kind, "--cache-ram", budget, "--cache-disk", 0, "-np", 1))
        client.ask([user(words(9000, 1))])
        client.ask([user("Take the slot.")])
        reused.append(client.ask([user(words(9000, 1))]).reply["timings"]["cache_n"])
        client.assert_equal_to_cold(last=1)
    if kind == "mamba":  # which has no rows, so that any length fits
        assert min(reused) > 9000
    else:
        assert 500 < reused[0] < reused[1] < 9000


def test_a_chat_returns_after_other_clients_filled_the_context(serve, kind):
    client = Client(serve(kind, "-c", 2048, "--cache-ram", 4))
    chat = [user(words(900, "first"))]
    client.ask(chat)
    with ThreadPoolExecutor(6) as others:
        list(others.map(lambda number: client.ask([user(words(900, number))], max_tokens=40), range(6)))
    client.ask([*chat, message("assistant", "Yes."), user("More.")])
    client.assert_equal_to_cold(last=7)


@pytest.mark.parametrize("kind", ["qwen35", "gemma4"])
def test_resident_memory_stays_within_the_budget(serve, kind):
    budget = 64
    server = serve(kind, "--cache-ram", budget, "-c", 8192)
    idle = server.resident_mib()
    peak = 0
    for number in range(500 if kind == "qwen35" else 100):
        server.post("/completion", {"prompt": words(300 + number, number), "n_predict": 1})
        peak = max(peak, server.resident_mib())
    assert idle + budget / 2 < peak <= (idle + budget) * 1.1
