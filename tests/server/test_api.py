"""The HTTP interface: llama-server's formats, and what happens to bad requests."""

import json
import math

import openai
import pytest
from helpers import CHAT, REPRISE, tiny

from tools.conversation import user, words
from tools.server import RefusedError, running

HELLO = [user("Hello")]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {
            "type": "object",
            "properties": {"days": {"type": "integer", "minimum": 3, "maximum": 3}},
            "required": ["days"],
        },
    },
}


@pytest.fixture(scope="module")
def server():
    with running(REPRISE, "serve", "-m", tiny("qwen35"), "-c", "4096", "-t", "2", "--alias", "tiny") as server:
        yield server


@pytest.fixture
def chat(server):
    def create(**settings):
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)
        return client.chat.completions.create(**{"model": "any", "messages": HELLO, "temperature": 0} | settings)

    return create


def test_health_and_models(server):
    assert server.get("/health") == {"status": "ok"}
    assert server.get("/props")["exact"] is True
    [model] = server.get("/v1/models")["data"]
    assert (model["id"], model["meta"]["n_ctx"]) == ("tiny", 4096)


def test_tokens_and_text_go_both_ways(server):
    text = "naïve 日本語 🦜<|im_end|>"
    pieces = server.post("/tokenize", {"content": text, "with_pieces": True})["tokens"]
    spelt = b"".join(p["piece"].encode() if isinstance(p["piece"], str) else bytes(p["piece"]) for p in pieces)
    assert spelt.decode() == server.post("/detokenize", {"tokens": [p["id"] for p in pieces]})["content"] == text
    assert server.post("/apply-template", {"messages": HELLO})["prompt"].startswith("<|im_start|>user\nHello<|im_end|>")


def test_a_completion_is_the_same_streamed_or_not(server):
    body = {"prompt": words(30, 1), "n_predict": 12, "seed": 5, "n_probs": 2, "return_tokens": True}
    whole = server.post("/completion", body)
    *chunks, last = server.stream("/completion", body)
    assert "".join(chunk["content"] for chunk in chunks) == whole["content"] != ""
    assert [chunk["tokens"][0] for chunk in chunks] == whole["tokens"]
    assert [chunk["completion_probabilities"][0] for chunk in chunks] == whole["completion_probabilities"]
    assert (last["stop"], last["stop_type"], last["tokens_predicted"]) == (True, "limit", 12)
    assert (whole["timings"]["prompt_n"], last["timings"]["prompt_n"], last["timings"]["cache_n"]) == (30, 1, 29)


def test_several_prompts_or_choices_are_answered_in_order(server, chat):
    replies = server.post("/completion", {"prompt": ["One", "Two words"], "n_predict": 2})
    assert [(reply["index"], reply["prompt"]) for reply in replies] == [(0, "One"), (1, "Two words")]
    reply = chat(n=3, max_tokens=4, temperature=1, seed=1)
    assert len({choice.message.reasoning_content for choice in reply.choices}) == 3
    assert reply.usage.completion_tokens == 12


@pytest.mark.parametrize("streamed", [False, True])
def test_a_stop_string_across_tokens_ends_the_answer_and_is_not_shown(server, streamed):
    body = {"prompt": "Say:", "grammar": 'root ::= "café 🦜 one two three four"', "stop": ["e two th", "nine"]}
    events = list(server.stream("/completion", body)) if streamed else [server.post("/completion", body)]
    assert "".join(event["content"] for event in events) == "café 🦜 on"
    assert (events[-1]["stop_type"], events[-1]["stopping_word"]) == ("word", "e two th")


def test_logprobs_are_of_the_whole_distribution(chat):
    [token] = chat(max_tokens=1, logprobs=True, top_logprobs=5).choices[0].logprobs.content
    top = [other.logprob for other in token.top_logprobs]
    assert top == sorted(top, reverse=True) and len(top) == 5 and top[0] == token.logprob
    assert 0 < sum(map(math.exp, top)) < 0.5


def test_reasoning_is_kept_apart_from_the_answer(chat):
    settings = {"max_tokens": 12, "extra_body": {"reasoning_budget_tokens": 4}}
    whole = chat(**settings).choices[0].message
    chunks = list(chat(stream=True, stream_options={"include_usage": True}, **settings))
    deltas = [chunk.choices[0].delta for chunk in chunks[:-1]]
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == whole.reasoning_content != ""
    assert "".join(delta.content or "" for delta in deltas) == whole.content != ""
    assert chunks[-1].usage.prompt_tokens_details.cached_tokens == chunks[-1].usage.prompt_tokens - 1


@pytest.mark.parametrize("streamed", [False, True])
def test_a_tool_call_is_parsed(server, chat, streamed):
    # Random weights call a tool only if they are made to, and at once.
    [opening] = server.post("/tokenize", {"content": "<tool_call>"})["tokens"]
    reply = chat(tools=[WEATHER], tool_choice="required", parallel_tool_calls=False, max_tokens=200, stream=streamed,
                 logit_bias={opening: 100}, reasoning_effort="none")  # fmt: skip
    choices = [chunk.choices[0] for chunk in reply] if streamed else reply.choices
    calls = [
        call.function for choice in choices for call in (choice.delta if streamed else choice.message).tool_calls or []
    ]
    assert calls[0].name == "weather"
    assert json.loads("".join(call.arguments or "" for call in calls)) == {"days": 3}
    assert choices[-1].finish_reason == "tool_calls"


BAD_REQUESTS = [
    (CHAT, b"{not json", "parse"),
    (CHAT, b"[]", "JSON object"),
    (CHAT, b'{"messages": "\xff"}', "UTF-8"),
    (CHAT, b'{"messages":' + b"[" * 100000, "nested"),
    (CHAT, {}, "'messages' is required"),
    (CHAT, {"messages": []}, "essages"),
    (CHAT, {"messages": [{"role": "user"}]}, "content"),
    (CHAT, {"messages": [{"role": "wizard", "content": "x"}, *HELLO]}, "role"),
    (CHAT, {"messages": [user([{"type": "image_url", "image_url": {"url": "data:,"}}])]}, "image"),
    (CHAT, {"messages": HELLO, "temperature": "hot"}, "temperature"),
    (CHAT, {"messages": HELLO, "max_tokens": -7}, "max_tokens"),
    (CHAT, {"messages": HELLO, "tools": [{"type": "function"}]}, "function"),
    (CHAT, {"messages": HELLO, "logprobs": True, "top_logprobs": 10**6}, "at most 1000"),
    (CHAT, {"messages": HELLO, "cache_salt": 5}, "cache_salt"),
    (CHAT, {"messages": [user(words(5000, 1))], "stream": True}, "exceeds the available context size"),
    (CHAT, {"messages": HELLO, "n": 2**32 + 1}, "'n' is out of range"),
    (CHAT, {"messages": HELLO, "n": 5}, "between 1 <= value <= 4"),
    (CHAT, {"messages": HELLO, "json_schema": {"enum": ["x" * 2**20]}}, "over 1 MiB"),
    (CHAT, {"messages": HELLO, "grammar": "root ::= " + "(" * 10**5}, "nested"),
    (CHAT, {"messages": HELLO * 10_001}, "over 10000 items"),
    (CHAT, {"messages": HELLO, "json_schema": {"properties": dict.fromkeys(range(513), True)}}, "512 properties"),
    (CHAT, {"messages": HELLO} | dict.fromkeys(range(5000)), "4096 fields"),
    ("/completion", {"prompt": "x", "grammar_triggers": [{"type": 2, "value": "(" * 10**5}]}, "not patterns"),
    ("/completion", {"prompt": "x", "grammar": 'root ::= "a"', "logit_bias": {"a": False}}, "cannot sample"),
    ("/completion", {"prompt": "x", "grammar": 'root ::= "a"', "samplers": ["infill"]}, "infill"),
    ("/completion", {"prompt": "x", "samplers": ["infill", "top_k"]}, "after a top_k"),
    ("/completion", {}, "'prompt' is required"),
    ("/completion", {"prompt": ""}, "empty"),
    ("/completion", {"prompt": {"text": "x"}}, "string"),
    ("/completion", {"prompt": [1, 2**32 + 1]}, "token"),
    ("/completion", {"prompt": "x", "grammar": "root ::= ("}, "grammar"),
    ("/completion", {"prompt": "x", "id_slot": 99}, "slot 99"),
    ("/completion", {"prompt": "x", "lora": [{"id": 0, "scale": 1}]}, "lora"),
    ("/tokenize", {"content": 5}, "string"),
    ("/detokenize", {"tokens": [-1]}, "token"),
]


@pytest.mark.parametrize(("path", "body", "cause"), BAD_REQUESTS, ids=range(len(BAD_REQUESTS)))
def test_a_bad_request_is_told_the_cause_and_changes_nothing(server, path, body, cause):
    warm = {"prompt": words(50, "warm"), "n_predict": 1}
    server.post("/completion", warm)
    with pytest.raises(RefusedError) as refusal:
        server.open(path, body if isinstance(body, bytes) else json.dumps(body).encode())
    assert refusal.value.status == 400
    assert cause in json.loads(refusal.value.body)["error"]["message"]
    assert server.post("/completion", warm)["timings"]["prompt_n"] == 1


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/nowhere", {}, 404),
        ("/tokenize", {"Origin": "https://example.com"}, 403),
        ("/tokenize", {"Host": "example.com"}, 403),
    ],
)
def test_other_refusals_are_json_too(server, path, headers, status):
    with pytest.raises(RefusedError) as refusal:
        server.open(path, b"{}", headers)
    assert refusal.value.status == json.loads(refusal.value.body)["error"]["code"] == status


def test_a_full_queue_is_a_503(server):
    crowd = {"prompt": ["x"] * 64, "n_cmpl": 4, "n_predict": 1000, "stream": True}
    with server.open("/completion", json.dumps(crowd).encode()), pytest.raises(RefusedError) as refusal:
        server.post("/completion", {"prompt": "x"})
    assert refusal.value.status == 503
