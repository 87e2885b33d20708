"""The official SDKs in each dialect, and what agents send that llama-server stumbles on."""

import json
from contextlib import closing

import anthropic
import openai
import pytest
from helpers import CHAT, REPRISE, tiny, wait_until

from tools.conversation import message, scripted, user, words
from tools.server import RefusedError, running

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
FUNCTION = {"name": "weather", "parameters": SCHEMA}
CALLS = [("weather", {"city": "Zürich", "days": 2}), ("weather", {"city": "東京", "days": 3})]
both_ways = pytest.mark.parametrize("streamed", [False, True])


@pytest.fixture(scope="module")
def server():
    with running(REPRISE, "serve", "-m", tiny("qwen35"), "-c", "4096", "-t", "2") as server:
        yield server


@pytest.fixture
def gpt(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)


@pytest.fixture
def claude(server):
    return anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)


def prompt_of(server, path, body):
    route = path + ("/count_tokens" if path == MESSAGES else "/input_tokens")
    return server.post("/detokenize", server.post(route, body | {"return_tokens": True}))["content"]


def text(content):
    return {"type": "text", "text": content}


@both_ways
def test_chat_completions_go_round_with_tools(gpt, server, streamed):
    def ask(**settings):
        settings |= {"model": "any", "messages": chat, "tools": [{"type": "function", "function": FUNCTION}]}
        if not streamed:
            return gpt.chat.completions.create(**settings)
        with gpt.chat.completions.stream(stream_options={"include_usage": True}, **settings) as stream:
            return stream.until_done().current_completion_snapshot

    chat = [message("developer", "Be brief."), user(f"Weather? {streamed}")]
    first = ask(extra_body=scripted(server, "Looking.", CALLS), max_completion_tokens=2**40)
    calls = first.choices[0].message.tool_calls
    assert [(call.function.name, json.loads(call.function.arguments)) for call in calls] == CALLS
    chat += [first.choices[0].message.model_dump(), *(message("tool", "Sun", tool_call_id=call.id) for call in calls)]
    second = ask(extra_body=scripted(server, "Sunny."))
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == ("Sunny.", "stop")
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 1


@both_ways
def test_responses_go_round_with_tools_in_a_namespace(gpt, server, streamed):
    def ask(reply):
        tools = [
            {"type": "namespace", "name": "sky", "tools": [{"type": "function"} | FUNCTION]},
            {"type": "web_search"},
        ]
        settings = {"model": "any", "instructions": "Help.", "input": items, "tools": tools, "extra_body": reply}
        if not streamed:
            return gpt.responses.create(**settings)
        with gpt.responses.stream(**settings) as stream:
            done = [event.item for event in stream if event.type == "response.output_item.done"]
            assert [item.id for item in done] == [item.id for item in stream.get_final_response().output]
            return stream.get_final_response()

    items = [message("developer", "Be brief."), user(f"Weather? {streamed}")]
    first = ask(scripted(server, "Looking.", [("sky__weather", given) for _, given in CALLS]))
    assert [item.type for item in first.output] == ["reasoning", "message", "function_call", "function_call"]
    calls = first.output[2:]
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    assert calls[0].namespace == "sky"
    items += [item.model_dump() for item in first.output]
    items += [{"type": "function_call_output", "call_id": call.call_id, "output": "Sun"} for call in calls]
    second = ask(scripted(server, "Sunny."))
    assert (second.output_text, second.status) == ("Sunny.", "completed")
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens - 1
    assert server.log.read_text().count('leaving out tools of type "web_search"') == 1


@both_ways
def test_messages_go_round_with_tools(claude, server, streamed):
    def ask(reply):
        whole = settings | {"max_tokens": 500, "extra_body": {"extra_params": reply}}
        if not streamed:
            return claude.messages.create(**whole)
        with claude.messages.stream(**whole) as stream:
            return stream.get_final_message()

    chat = [user(f"Weather? {streamed}")]
    settings = {
        "model": "any",
        "system": "Help.",
        "messages": chat,
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
    }
    first = ask(scripted(server, "Looking.", CALLS))
    assert [block.type for block in first.content] == ["thinking", "text", "tool_use", "tool_use"]
    assert ([(call.name, call.input) for call in first.content[2:]], first.stop_reason) == (CALLS, "tool_use")
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Sun"} for call in first.content[2:]]
    chat += [message("assistant", first.content), user([*results, text("<system-reminder>Hurry.</system-reminder>")])]
    second = ask(scripted(server, "Sunny."))
    assert (second.content[-1].text, second.stop_reason) == ("Sunny.", "end_turn")
    before, usage = first.usage, second.usage
    assert (
        usage.cache_read_input_tokens >= before.input_tokens + before.cache_read_input_tokens + before.output_tokens - 1
    )
    assert usage.input_tokens + usage.cache_read_input_tokens == claude.messages.count_tokens(**settings).input_tokens


def test_each_dialect_says_why_an_answer_stopped(server, gpt, claude):
    settings = {
        "model": "any",
        "messages": [user("Count.")],
        "extra_body": {"extra_params": scripted(server, "one two three")},
    }
    stopped = claude.messages.create(max_tokens=99, stop_sequences=[" three"], **settings)
    assert (stopped.content[-1].text, stopped.stop_reason, stopped.stop_sequence) == (
        "one two",
        "stop_sequence",
        " three",
    )
    assert claude.messages.create(max_tokens=2, **settings).stop_reason == "max_tokens"
    cut = gpt.responses.create(model="any", input="Count.", max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


@both_ways
@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])
def test_an_answer_that_breaks_the_format_is_still_an_answer(server, path, streamed):
    script = scripted(server, "Not JSON.")
    form = {"json_schema": {"type": "object"}}
    tool = {"type": "function", "name": "weather", "function": FUNCTION, "parameters": SCHEMA}
    body = {"messages": [user("Hi")], "input": "Hi", "tools": [tool | {"type": "custom"} if path == MESSAGES else tool]}
    body |= script | form | {"extra_params": script | form}
    before = server.log.read_text().count("unparsed")
    replies = list(server.stream(path, body)) if streamed else [server.post(path, body)]
    wait_until(lambda: server.log.read_text().count("unparsed") > before)
    assert "error" not in json.dumps(replies)
    assert streamed or "Not JSON." in json.dumps(replies)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_text_completions(gpt):
    settings = {"model": "any", "max_tokens": 5, "temperature": 0}
    both = gpt.completions.create(prompt=["One", "Two words"], n=2, **settings)
    assert ([choice.index for choice in both.choices], both.usage.total_tokens) == ([0, 1, 2, 3], 3 + 4 * 5)
    chunks = gpt.completions.create(prompt="Two words", stream=True, **settings)
    assert "".join(chunk.choices[0].text for chunk in chunks) == both.choices[2].text != ""


def test_a_schema_constrains_the_answer_in_each_dialect(server):
    schema = {"type": "object", "properties": {"n": {"const": 7}}, "required": ["n"], "additionalProperties": False}
    form = {"type": "json_schema", "name": "seven", "schema": schema}
    body = {"messages": [user("A number.")], "reasoning_effort": "none", "max_tokens": 99, "temperature": 0}
    chat = server.post(CHAT, body | {"response_format": {"type": "json_schema", "json_schema": form}})
    response = server.post(RESPONSES, body | {"input": "A number.", "text": {"format": form}})
    reply = server.post(MESSAGES, body | {"thinking": {"type": "disabled"}, "output_config": {"format": form}})
    answers = [
        chat["choices"][0]["message"]["content"],
        response["output"][-1]["content"][0]["text"],
        reply["content"][-1]["text"],
    ]
    assert list(map(json.loads, answers)) == [{"n": 7}] * 3


def test_naming_a_tool_forces_it_and_leaves_the_prompt_alone(server):
    tools = [
        {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {}}}}
        for name in "abc"
    ]
    [opening] = server.post("/tokenize", {"content": "<tool_call>"})["tokens"]
    body = {"messages": [user("Go.")], "tools": tools, "reasoning_effort": "none", "parallel_tool_calls": False}
    for name in "abc":
        named = body | {"tool_choice": {"type": "function", "function": {"name": name}}}
        reply = server.post(CHAT, named | {"logit_bias": {opening: 100}, "max_tokens": 200})
        assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == name
        assert prompt_of(server, CHAT, named) == prompt_of(server, CHAT, body)


@pytest.mark.parametrize("kind", ["qwen35", "gemma4", "llama"])
def test_a_later_system_message_stays_where_it_is(serve, kind):
    server = serve(kind, "-c", 512)
    chat = [message("system", "W0"), message("developer", "W1"), user("W2"), message("system", "W3")]
    longer = [*chat, message("assistant", "W4"), message("system", "W5"), user("W6")]
    before, after = (prompt_of(server, CHAT, {"messages": messages}) for messages in (chat, longer))
    places = [after.index(f"W{number}") for number in range(7)]
    assert places == sorted(places)
    assert after.startswith(before[: before.index("W3")])


def test_what_claude_code_varies_does_not_change_the_prompt(server):
    def prompt(stamp, content):
        system = [text(f"x-anthropic-billing-header: cc_version={stamp};"), text("Help.") | {"cache_control": {}}]
        return prompt_of(server, MESSAGES, {"system": system, "messages": [user(content)]})

    assert prompt(1, "Hello") == prompt(2, [text("Hello")])
    assert "billing" not in prompt(1, "Hello")


def test_a_deferred_tool_appears_where_it_is_referred_to_and_can_then_be_called(server):
    search = {"name": "search", "input_schema": {"type": "object"}}
    chat = [user("Weather?"), message("assistant", [{"type": "tool_use", "id": "1", "name": "search", "input": {}}])]
    found = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_reference", "tool_name": "weather"}]}
    body = {
        "messages": [*chat, user([found])],
        "tools": [{"name": "weather", "input_schema": SCHEMA, "defer_loading": True}, search],
    }
    before, after = (
        prompt_of(server, MESSAGES, {"messages": chat[:1], "tools": [search]}),
        prompt_of(server, MESSAGES, body),
    )
    assert after.startswith(before)
    assert after.index("<tool_response>") < after.index('"city"')
    assert (
        server.post(MESSAGES, body | {"extra_params": scripted(server, calls=CALLS[:1])})["content"][-1]["input"]
        == CALLS[0][1]
    )


def test_each_dialect_reports_an_overflow_as_its_clients_expect(server, gpt, claude):
    long = words(5000, 1)
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: 50\d\d tokens > 4095 maximum"):
        claude.messages.create(model="any", messages=[user(long)], max_tokens=1, stream=True)
    *_, last = gpt.responses.create(model="any", input=long, stream=True)
    assert (last.type, last.response.error.code) == ("response.failed", "context_length_exceeded")
    with pytest.raises(RefusedError, match="exceeds the available context size"):
        server.post(RESPONSES, {"input": long})


@pytest.mark.parametrize(
    ("path", "streamed", "sign"),
    [
        (CHAT, True, b":\n"),
        (RESPONSES, True, b"event: response.in_progress\n"),
        (MESSAGES, True, b"event: ping\n"),
        (CHAT, False, b" "),
    ],
)
def test_a_queued_request_gets_signs_of_life(serve, path, streamed, sign):
    server = serve("qwen35", "-np", 1, "-t", 1, "--sse-ping-interval", 1)
    body = {"messages": [user("Hi")], "input": "Hi", "max_tokens": 1, "stream": streamed}
    with closing(server.stream("/completion", {"prompt": "Once", "ignore_eos": True})) as ahead:
        next(ahead)
        reply = server.open(path, json.dumps(body).encode())
        heard = b""
        while heard.count(sign) < 2:
            heard += reply.read(1)
        assert b"usage" not in heard or path == MESSAGES
    with reply:
        rest = reply.read()
    assert b"timings" in rest or b"message_stop" in rest
    assert streamed or json.loads(heard + rest)["usage"]["completion_tokens"] == 1


def test_infill_puts_the_two_sides_around_the_gap(server):
    body = {"input_prefix": "def f(", "input_suffix": "):", "input_extra": [{"filename": "a.py", "text": "X = 1"}]}
    prompt = server.post("/infill", body | {"n_predict": 1})["prompt"]
    assert prompt.endswith("<|fim_prefix|>def f(<|fim_suffix|>):<|fim_middle|>")


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_embeddings_are_unit_vectors_that_do_not_depend_on_their_neighbours(serve, kind):
    server = serve(kind, "--embeddings", "--pooling", "mean", "-c", 512)
    client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)
    first, second = (item.embedding for item in client.embeddings.create(model="any", input=["One", "Two words"]).data)
    assert client.embeddings.create(model="any", input="Two words").data[0].embedding == second != first
    assert sum(x * x for x in first) == pytest.approx(1)
    for path, body, status in [
        ("/v1/embeddings", {"input": words(600, 1)}, 400),
        ("/completion", {"prompt": "x"}, 501),
    ]:
        with pytest.raises(RefusedError) as refusal:
            server.post(path, body)
        assert refusal.value.status == status
