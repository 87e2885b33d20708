"""Drafts change the number of passes, and nothing else."""

import pytest

from tools.conversation import words


def editing(server):
    """A request whose answer is made to repeat its prompt, longer than any test model's window, with a few edits."""
    prompt = server.post("/tokenize", {"content": words(300, 1)})["tokens"]
    answer = [prompt[0] + 1 if index % 37 in (20, 26) else token for index, token in enumerate(prompt)]
    grammar = "root ::= " + " ".join(f"<[{token}]>" for token in answer)
    return {"prompt": prompt, "grammar": grammar, "n_predict": 140, "n_probs": 2, "return_tokens": True}


def test_every_width_gives_the_same_probabilities(serve, kind):
    def answers(*flags):
        server = serve(kind, "-c", 1024, "--cache-disk", 0, *flags)
        looping = {"prompt": "a b c d e " * 8, "n_predict": 30, "n_probs": 2, "top_k": 2, "seed": 3}
        replies = [server.post("/completion", body) for body in (editing(server), looping)]
        assert replies[0]["timings"]["prompt_n"] == 300
        return [reply["completion_probabilities"] for reply in replies], replies[0]["timings"]

    expected, timings = answers("--spec-type", "none")
    assert "draft_n" not in timings
    for flags in [(), ("--spec-draft-n-max", 1), ("--spec-draft-n-max", 5)]:
        probabilities, timings = answers(*flags)
        assert probabilities == expected
        assert timings["draft_n"] > timings["draft_n_accepted"] > 30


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
