"""Wherever a prompt leaves an earlier one, little is computed twice and the answer equals a cold run's."""

import copy

import pytest
from helpers import REPRISE, Client, any_waste, boundary_waste, needs_snapshots, tiny

from tools import replay
from tools.conversation import agent_run, message, user, words

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "run",
            "description": "Run it",
            "parameters": {"type": "object", "properties": {"command": {"type": "string"}}},
        },
    }
]


def tool_loop(count, **more):
    chat = [message("system", words(300, "system")), user("Fix the failing test.")]
    for turn in range(count):
        call = {
            "id": f"c{turn}",
            "type": "function",
            "function": {"name": "run", "arguments": f'{{"command": "make {turn}"}}'},
        }
        chat.append(message("assistant", "", tool_calls=[call], **more))
        chat.append(message("tool", words(12, turn), tool_call_id=call["id"]))
    return chat


def test_every_replayed_workload_is_exact_and_near_the_ideal(kind):
    command = [REPRISE, "serve", "-m", tiny(kind), "-c", "8192", "-t", "2"]
    results = [replay.run(command, {"messages": agent_run(10)}, name, 1, True) for name in replay.WORKLOADS]
    assert [result["differ"] for result in results] == [0] * len(results)
    bound = 1.15 if needs_snapshots(kind) else 1
    assert sum(result["computed"] for result in results) <= bound * sum(result["ideal"] for result in results)
    assert results[-1]["workload"] == "restart" and results[-1]["worst"] <= boundary_waste(kind)


@pytest.mark.parametrize("in_front", [0, 2000])
def test_a_message_that_grows_by_a_letter(client, kind, in_front):
    question = words(in_front, 1) + " When was Beethoven born?"
    client.ask([user(question)])
    for suffix in [" A", " AB"]:
        turn = client.ask([user(question + suffix)])
        assert turn.reply["usage"]["prompt_tokens_details"]["cached_tokens"] == len(turn.tokens) - turn.work > 0
        assert turn.waste <= boundary_waste(kind)


def test_one_of_sixty_short_tool_turns_is_altered(client, kind):
    chat = tool_loop(60)
    client.ask(chat, tools=TOOLS)
    chat[3 + 2 * 50]["content"] = "Altered."
    turn = client.ask(chat, tools=TOOLS)
    assert turn.waste <= boundary_waste(kind)


def test_with_more_turns_than_snapshots_fit_no_branch_starts_from_zero(serve, kind):
    client = Client(serve(kind, "--cache-ram", {"gemma4": 24, "llama": 6}.get(kind, 3), "--cache-disk", 0))
    chat = [message("system", words(300, "system"))]
    for turn in range(60):
        chat += [user(words(40, turn)), message("assistant", words(10, f"answer {turn}"))]
        client.ask(chat[:-1])
    deep = client.ask([*chat[:49], user("Something else.")])
    assert deep.work < len(deep.tokens) / 2
    assert client.ask([chat[0], user("A new chat.")]).waste <= boundary_waste(kind)
    client.assert_equal_to_cold()


def test_a_long_prompt_is_left_near_its_end(client, kind):
    text = words(23000, 1).split()
    client.ask([user(" ".join(text))])
    assert client.ask([user(" ".join(text[:21700]) + " Stop here.")]).waste <= any_waste(kind, 1300)
    del client.sent[0]  # one cold run of this length is enough


def test_a_prompt_three_windows_long_has_its_last_words_changed(client, kind):
    client.ask([user(f"{words(380, 1)} {words(20, 2)}")])
    assert client.ask([user(f"{words(380, 1)} {words(20, 3)}")]).waste <= any_waste(kind, 30)


def test_a_request_whose_answer_is_longer_than_the_window_comes_again(client):
    first = client.ask([user(words(50, 1))], max_tokens=200)
    for _ in range(5):
        again = client.ask([user(words(50, 1))], max_tokens=200)
        assert (again.work, again.answer) == (1, first.answer)
    del client.sent[1:-1]


def test_the_first_request_comes_again_after_several_windows(client):
    chat = [user(words(200, 0))]
    first = client.ask(chat, max_tokens=20)
    for turn in range(1, 5):
        chat += [message("assistant", words(30, f"answer {turn}")), user(words(200, turn))]
        client.ask(chat)
    again = client.ask(chat[:1], max_tokens=20)
    assert (again.work, again.answer) == (1, first.answer)


def test_an_answer_comes_back_as_other_tokens_than_were_sampled(client, kind):
    # Forced to be spelt in pieces that the tokenizer would have joined.
    server = client.server
    piece = lambda text: server.post("/tokenize", {"content": text})["tokens"]  # noqa: E731
    prompt = piece(words(100, 1))
    grammar = "root ::= " + " ".join(
        f"<[{token}]>" for token in piece(" " + words(120, 2)) + piece(" th") + piece("e") + piece(" " + words(40, 3))
    )
    reply = server.post("/completion", {"prompt": prompt, "grammar": grammar, "n_predict": 162, "return_tokens": True})
    returned = prompt + piece(reply["content"] + " Go on.")
    shared = replay.shared_length(returned, prompt + reply["tokens"])
    assert 200 < shared < len(prompt) + len(reply["tokens"]) - 30

    body = {"prompt": returned, "n_predict": 1, "n_probs": 3, "temperature": 0}
    warm, cold = server.post("/completion", body), server.post("/completion", body | {"cache_prompt": False})
    assert warm["timings"]["prompt_n"] - (len(returned) - shared) <= any_waste(kind, 42)
    assert warm["completion_probabilities"] == cold["completion_probabilities"]


def test_after_a_pause_only_the_new_message_is_computed(client):
    chat = [user(words(100, 1))]
    chat += [client.ask_and_pause(chat, max_tokens=100).answer, user("Go on")]
    turn = client.ask(chat)
    assert turn.work <= 2 + 14  # the words, and the marks between them and the answer
    assert turn.reply["timings"]["cache_idle_n"] > 0


@pytest.mark.parametrize("pause", [False, True])
def test_a_new_user_message_makes_the_template_drop_all_reasoning(serve, kind, pause):
    client = Client(serve(kind), tools=TOOLS, chat_template_kwargs={"enable_thinking": False})
    chat = tool_loop(20, reasoning_content=words(30, "thought"))
    last = (client.ask_and_pause if pause else client.ask)(chat, max_tokens=10, tool_choice="none")
    turn = client.ask([*chat, last.answer, user("Thanks")], tool_choice="none")
    if kind != "llama":  # whose template has no reasoning
        assert turn.ideal > 500
    assert turn.work <= (2 + 14 if pause else turn.ideal + boundary_waste(kind))
    client.assert_equal_to_cold()


@pytest.mark.parametrize("as_parts", [False, True])
def test_a_reminder_moves_to_the_newest_user_message(client, kind, as_parts):
    reminder = f"<system-reminder>{words(400, 'reminder')}</system-reminder>"

    def reminded(text):
        return user(
            [{"type": "text", "text": part} for part in (text, reminder)] if as_parts else f"{text}\n{reminder}"
        )

    client.ask([reminded(words(300, 1))])
    turn = client.ask([user(words(300, 1)), message("assistant", "Done."), reminded("Next.")])
    assert turn.waste <= boundary_waste(kind)


def test_a_branch_point_that_was_seen_before_wastes_little(client, kind):
    chat = [message("system", words(2000, 1)), user("Hello")]
    for folder in ["alpha", "beta", "gamma"]:
        asked = copy.deepcopy(chat)
        asked[0]["content"] += f" Folder: {folder} {words(900, 2)}"
        turn = client.ask(asked)
    assert turn.waste <= boundary_waste(kind)
