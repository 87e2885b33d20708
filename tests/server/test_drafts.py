"""Drafts change the number of passes, and nothing else."""

import pytest
from helpers import CHAT, MARKED, Client, boundary_waste, tiny

from tools.conversation import message, user, words

MTP = ("--spec-type", "draft-mtp")
OWN_COPY = ("--spec-type", "draft-simple", "-md")  # which guesses right for as long as its state is


def editing(server):
    """A request whose answer is made to repeat its prompt, longer than any test model's window, with a few edits."""
    prompt = server.post("/tokenize", {"content": words(300, 1)})["tokens"]
    answer = [prompt[0] + 1 if index % 37 in (20, 26) else token for index, token in enumerate(prompt)]
    grammar = "root ::= " + " ".join(f"<[{token}]>" for token in answer)
    return {"prompt": prompt, "grammar": grammar, "n_predict": 140, "n_probs": 2, "return_tokens": True}


def seeded(server):
    return {"prompt": "a b c d e " * 8, "n_predict": 30, "n_probs": 2, "top_k": 2, "seed": 3}


def assert_drafts_change_nothing(serve, kind, requests, drafters, least_accepted):
    """The first request must be drafted for, and some of that be wrong."""

    def answer(*flags):
        server = serve(kind, "-c", 1024, "--cache-disk", 0, *flags)
        replies = [server.post("/completion", request(server)) for request in requests]
        assert replies[0]["timings"]["prompt_n"] == replies[0]["tokens_evaluated"]
        server.stop()
        return [reply["completion_probabilities"] for reply in replies], replies[0]["timings"]

    expected, timings = answer("--spec-type", "none")
    assert "draft_n" not in timings
    for flags in drafters:
        probabilities, timings = answer(*flags)
        assert probabilities == expected, flags
        assert timings["draft_n"] > timings["draft_n_accepted"] >= least_accepted, flags


def test_every_width_of_a_repeat_gives_the_same_probabilities(serve, kind):
    drafters = [(), ("--spec-draft-n-max", 1), ("--spec-draft-n-max", 5)]
    assert_drafts_change_nothing(serve, kind, [editing, seeded], drafters, 31)


def test_every_kind_of_repeat_gives_the_same_probabilities(serve):
    short = ["--spec-ngram-mod-n-match", 4, "--spec-ngram-mod-n-min", 2]
    short += ["--spec-ngram-map-k-size-n", 4, "--spec-ngram-map-k4v-size-n", 4]
    kinds = ["ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache", "ngram-simple,draft-mtp"]
    assert_drafts_change_nothing(serve, "qwen35", [editing], [("--spec-type", name, *short) for name in kinds], 10)


def test_a_draft_model_gives_the_same_probabilities(serve, kind):
    drafters = [(*OWN_COPY, tiny(kind), "--spec-draft-n-max", width) for width in (2, 6)]
    assert_drafts_change_nothing(serve, kind, [seeded], drafters, 1)


@pytest.mark.parametrize(("kind", "head"), [("qwen35", ()), ("gemma4", ("-md", tiny("gemma4-head")))])
def test_an_mtp_head_gives_the_same_probabilities(serve, kind, head):
    drafters = [(*MTP, *head, "--spec-draft-n-max", width) for width in (1, 4)]
    assert_drafts_change_nothing(serve, kind, [seeded], drafters, 0)


def test_a_draft_models_state_comes_back_from_memory_and_from_disk(serve, kind):
    server = serve(kind, "-np", 1, *OWN_COPY, tiny(kind))
    client = Client(server, max_tokens=17, ignore_eos=True, chat_template_kwargs={"enable_thinking": False})
    chat = [message("system", words(300, 1)), user(words(200, 2))]
    client.ask(chat)
    for detour in (lambda: server.post(CHAT, {"messages": [user("Other")], "max_tokens": 1}), server.restart):
        detour()
        chat += [message("assistant", words(5, len(chat))), user(words(20, len(chat)))]
        turn = client.ask(chat)
        assert turn.waste <= boundary_waste(kind)
        assert turn.reply["timings"]["draft_n"] == turn.reply["timings"]["draft_n_accepted"] == 12
    assert turn.reply["timings"]["cache_disk_n"] > 500


def test_with_mtp_a_follow_up_in_a_long_chat_computes_only_its_new_tokens(serve):
    client = Client(serve("qwen35", *MTP), max_tokens=8, chat_template_kwargs={"enable_thinking": False})
    chat = [user(words(23_000, 1))]
    for restart in (False, True):
        chat += [client.ask(chat).answer, user(words(20, len(chat)))]
        if restart:
            client.server.restart()
        turn = client.ask(chat)
        assert len(turn.tokens) > 23_000 and turn.waste <= 8 and turn.reply["timings"]["draft_n"] > 0


def test_with_mtp_a_request_between_two_others_leaves_no_trace(serve):
    server = serve("qwen35", "-np", 1, "-ub", 16, *MTP)
    for length in range(30, 47):  # so that a batch ends with every length of tail
        bodies = [
            MARKED | {"messages": [message("system", words(length, length) + pad), user("Hi")], "max_tokens": 6}
            for pad in ("", " and more", "")
        ]
        first, _, third = (server.post(CHAT, body) for body in bodies)
        assert first["choices"] == third["choices"]
        assert first["timings"]["draft_n"] == third["timings"]["draft_n"]


def test_nothing_is_drafted_from_another_requests_text(serve):
    server = serve("llama", "--spec-type", "ngram-mod", "--spec-ngram-mod-n-match", 4, "--spec-ngram-mod-n-min", 2)
    body = editing(server)
    assert server.post("/completion", body)["timings"]["draft_n_accepted"] > 30
    assert "draft_n" not in server.post("/completion", body | {"prompt": "Guess:"})["timings"]


@pytest.mark.parametrize("ending", ["stop", "n_predict"])
def test_an_answer_that_ends_inside_a_draft_is_cached_to_its_end_and_no_further(serve, kind, ending):
    server = serve(kind, "-c", 1024, "-np", 1)
    body = editing(server)
    stop = server.post("/detokenize", {"tokens": body["prompt"][10:14]})["content"]
    reply = server.post("/completion", body | {ending: [stop] if ending == "stop" else 14})
    assert len(reply["tokens"]) == 14 and reply["timings"]["draft_n_accepted"] > 3
    # It goes on as the draft did, which would be reused if the cache had kept that.
    follow_up = {"prompt": body["prompt"] + body["prompt"][:20], "n_predict": 3, "n_probs": 2, "temperature": 0}
    warm, cold = (server.post("/completion", follow_up | {"cache_prompt": cached}) for cached in (True, False))
    assert warm["timings"]["prompt_n"] == 7
    assert warm["completion_probabilities"] == cold["completion_probabilities"]
