"""Each cause of a miss is provoked, and the server names it."""

import json
import re
from contextlib import closing

import pytest
from helpers import CHAT, dated_chat, wait_until, why
from test_adapters import lora
from test_images import picture, projector, showing

from tools.conversation import message, scripted, user, words

NEW_TEXT = {"cause": "new_text", "text": "new text only", "lost_n": 0, "lost_ms": 0}
DOCUMENTS = [[user(words(600, f"document {number}"))] for number in range(8)]


def tool(name, description=None):
    parameters = {"type": "object", "properties": {"path": {"type": "string"}}}
    function = {"name": name, "description": description or words(30, name), "parameters": parameters}
    return {"type": "function", "function": function}


@pytest.fixture
def start(serve):
    return lambda kind, *flags: serve(kind, "-t", 1, "-c", 4096, *flags)


def test_only_the_client_s_change_is_a_miss(start, kind):
    server = start(kind)
    chat = dated_chat("09:15")
    assert why(server, chat[:2]) == NEW_TEXT
    assert why(server, chat[:4]) == NEW_TEXT, "the next turn"
    assert why(server, chat) == NEW_TEXT
    assert why(server, chat) == NEW_TEXT, "the same again"
    assert why(server, [chat[0], user("Give this chat a title.")]) == NEW_TEXT, "a side request"
    assert why(server, [*chat[:3], user(words(40, "another question"))]) == NEW_TEXT, "a branch"
    assert why(server, [user(words(80, "unrelated"))]) == NEW_TEXT

    chat[3]["content"] = chat[3]["content"][:20] + "(pruned)"
    body = {"messages": chat, "max_tokens": 1}
    timings = server.post(CHAT, body)["timings"]
    miss = timings["cache_why"]
    assert miss["text"] == "the client changed message 3 (user) at offset 20"
    where = {"place": "message", "kind": "edited", "index": 3, "name": "user", "field": "content", "offset": 20}
    assert (miss["cause"], miss["change"]) == ("client_changed", where)
    assert 30 <= miss["lost_n"] <= timings["prompt_n"]

    reused, computed = timings["cache_n"], timings["prompt_n"]
    line = (
        rf"slot \d: prompt of \d+ tokens: {reused} reused \({reused} from memory, 0 from disk\), {computed} computed; "
        rf"first token after \d+ ms; .*; {re.escape(miss['text'])} \({miss['lost_n']} tokens and \d+ ms lost\)\n"
    )
    wait_until(lambda: re.search(line, server.log.read_text()))
    assert "pruned" not in server.log.read_text()


def test_a_clock_gets_one_piece_of_advice_with_its_cost(start):
    server = start("qwen35")
    misses = [why(server, dated_chat(f"09:1{turn}", turn + 1)) for turn in range(5)][1:]
    assert {miss["text"] for miss in misses} == {"the client changed message 0 (system) at offset 17"}
    [advice] = server.get("/cache/requests")["advice"]
    assert (advice["habit"], advice["misses"]) == ("clock", 4)
    assert advice["lost_n"] == sum(miss["lost_n"] for miss in misses)
    assert advice["lost_ms"] == pytest.approx(sum(miss["lost_ms"] for miss in misses))
    server.stop()
    assert server.log.read_text().count("advice: There is a clock") == server.log.read_text().count("advice") == 1


@pytest.mark.parametrize("kind", ["qwen35", "gemma4"])
def test_changes_to_tools(start, kind):
    server = start(kind)
    chat, [read, write, run, find] = dated_chat("09:15"), map(tool, ["read", "write", "run", "find"])
    why(server, chat, tools=[read, write, run])
    assert why(server, chat, tools=[read, run, write])["text"] == 'the client moved tool "run"'
    assert why(server, chat, tools=[run, write, read])["text"] == 'the client moved tool "run"'
    assert [advice["habit"] for advice in server.get("/cache/requests")["advice"]] == ["tool_order"]
    assert why(server, chat, tools=[run, find, write, read])["text"] == 'the client added tool "find"'
    assert why(server, chat, tools=[run, find, read])["text"] == 'the client removed tool "write"'
    edited = tool("find", "Soon: " + find["function"]["description"])
    offset = json.dumps(edited, separators=(",", ":")).index("Soon")
    assert why(server, chat, tools=[run, edited, read])["text"] == f'the client changed tool "find" at offset {offset}'


def test_another_image_in_an_earlier_message(start):
    server = start("qwen35", "--mmproj", projector("qwen35"))
    rest = [message("assistant", words(40, "seen")), user("Go on.")]
    why(server, [showing("Look:", picture(1)), *rest])
    assert why(server, [showing("Look:", picture(2)), *rest])["text"].startswith("the client changed message 0 (user)")
    assert "[image]" in server.get("/cache/requests")["requests"][0]["excerpt"]["now"]["after"]
    assert "[image]" in server.get("/cache/tree")["branches"][0]["text"]


def test_a_tool_s_name_cannot_forge_a_line_of_the_log(start):
    server = start("qwen35")
    why(server, dated_chat("09:15"), tools=[tool("read")])
    why(server, dated_chat("09:15"), tools=[tool("a\nslot 9: \x1b[2J"), tool("read")], tool_choice="none")
    server.stop()
    assert r'added tool "a\x0aslot\x209\x3a\x20\x1b\x5b2J"' in server.log.read_text()


def test_the_template_or_the_client_drops_reasoning(start):
    server = start("qwen35")
    call = {"id": "1", "type": "function", "function": {"name": "read", "arguments": '{"path": "a"}'}}
    loop = [
        user("Fix it."),
        message("assistant", "", reasoning_content=words(40, "thought"), tool_calls=[call]),
        message("tool", words(100, "file"), tool_call_id="1"),
    ]
    why(server, loop, tools=[tool("read")], n=2)  # with two choices, nothing is prepared while idle
    miss = why(server, [*loop, message("assistant", "Done."), user("Thanks.")], tools=[tool("read")])
    assert miss["text"] == "the template rewrote history: it dropped the reasoning of message 1 (assistant)"
    assert miss["cause"] == "template_rewrote" and miss["lost_n"] >= 100

    chat = [user("Fix another.")]
    for turn in range(3):
        reply = server.post(
            CHAT,
            {"messages": chat, "tools": [tool("read")], "n": 2}
            | scripted(server, words(20, turn), [("read", {"path": str(turn)})]),
        )
        answer = reply["choices"][0]["message"]
        assert answer.pop("reasoning_content")
        chat += [answer, message("tool", words(100, turn + 9), tool_call_id=answer["tool_calls"][0]["id"])]
    assert reply["timings"]["cache_why"]["text"] == "the client dropped the reasoning of message 3 (assistant)"
    assert [advice["habit"] for advice in server.get("/cache/requests")["advice"]] == ["stripped_reasoning"]


def test_a_question_after_a_tool_loop_is_the_template_s_doing_whatever_was_answered(start):
    server = start("qwen35")
    call = {"id": "1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    loop = [user("Fix it."), message("assistant", "", tool_calls=[call]), message("tool", words(100, "file"))]
    why(server, loop, n=2)
    assert why(server, [*loop, user("Stop.")])["text"] == "the template rewrote history"


def test_a_rewrite_that_was_computed_while_idle_is_no_miss(start):
    server = start("qwen35")
    chat = [user("Say something.")]
    answer = server.post(CHAT, {"messages": chat} | scripted(server, words(60, "said")))["choices"][0]["message"]
    wait_until(lambda: "idle: " in server.log.read_text())
    assert why(server, [*chat, answer, user("More.")]) == NEW_TEXT


def test_an_answer_that_comes_back_as_other_tokens(start):
    server = start("llama")
    pieces = ["t", "h", "e", " " + words(40, "rest")]
    tokens = [token for piece in pieces for token in server.post("/tokenize", {"content": piece})["tokens"]]
    grammar = "root ::= " + " ".join(f"<[{token}]>" for token in tokens)
    text = server.post("/completion", {"prompt": "Write:\n", "grammar": grammar})["content"]
    again = server.post("/completion", {"prompt": f"Write:\n{text}\nMore:\n", "n_predict": 1})
    assert again["timings"]["cache_why"]["cause"] == "retokenized"


@pytest.mark.parametrize(
    ("kind", "budgets", "flag"),
    [
        ("llama", {"--cache-ram": 1, "--cache-disk": 0}, "--cache-ram"),
        ("qwen35", {"--cache-ram": 2, "--cache-disk": 0}, "--cache-ram"),
        ("mamba", {"--cache-ram": 0, "--cache-disk": 0}, "--cache-ram"),
        ("llama", {"--cache-ram": 1, "--cache-disk": 1}, "--cache-disk"),
    ],
)
def test_the_budget_that_an_eviction_names_would_have_kept_it(start, tmp_path, kind, budgets, flag):
    def come_back(budgets, folder):
        flags = [word for pair in budgets.items() for word in pair]
        server = start(kind, "-np", 1, "--cache-dir", tmp_path / folder, *flags)
        for chat in DOCUMENTS:
            why(server, chat)
            server.get("/cache/tree")  # which waits for the disk
        return server.post(CHAT, {"messages": DOCUMENTS[1], "max_tokens": 1})["timings"]

    miss = come_back(budgets, "small")["cache_why"]
    assert (miss["cause"], miss["budget"]["flag"]) == ("evicted", flag)
    assert miss["text"] == f"evicted; {flag} {miss['budget']['mib']} would have kept it"
    kept = come_back(budgets | {flag: miss["budget"]["mib"]}, "large")
    assert (kept["prompt_n"], kept["cache_why"]) == (1, NEW_TEXT)


def test_an_eviction_before_a_restart(start):
    server = start("llama", "--cache-disk", 1)
    for chat in DOCUMENTS:
        why(server, chat)
    server.restart()
    assert why(server, DOCUMENTS[-1]) == NEW_TEXT
    assert why(server, DOCUMENTS[1])["budget"]["flag"] == "--cache-disk"


def test_what_was_erased_is_not_blamed_on_a_budget(start, tmp_path):
    server = start("llama", "-np", 1, "--slot-save-path", tmp_path)
    why(server, DOCUMENTS[1])
    server.post("/slots/0?action=erase", {})
    miss = why(server, DOCUMENTS[1])
    assert miss["cause"] == "evicted" and "budget" not in miss


def test_another_model_or_setting_across_restarts(start, tmp_path):
    def after_restart(kind, turns, *flags):
        server = start(kind, *flags)
        miss = why(server, dated_chat("09:15", turns)[:-2])
        server.stop()
        return miss

    assert after_restart("qwen35", 1) == NEW_TEXT
    assert after_restart("qwen35", 2) == NEW_TEXT
    assert after_restart("llama", 3)["text"] == "another model or setting: it was computed by qwen35-tiny.gguf"
    miss = after_restart("llama", 3, "--rope-freq-base", 12345)
    assert miss["cause"] == "other_setting" and "flags" in miss["text"] and miss["lost_n"] > 250
    assert not any(b"The time is" in path.read_bytes() for path in (tmp_path / "reprise").rglob("*.sqlite*"))


def test_a_request_s_own_settings(start):
    server = start("qwen35")
    chat = dated_chat("09:15")
    why(server, chat)
    assert why(server, chat, cache_prompt=False)["text"] == "another model or setting: cache_prompt is false"
    # Otherwise a salt's user could find out what others have sent.
    assert why(server, chat, cache_salt="pepper") == NEW_TEXT


def test_other_scales_for_an_adapter(start, tmp_path):
    server = start("llama", "--lora", lora(tmp_path / "adapter", "llama", 1))
    why(server, dated_chat("09:15"))
    miss = why(server, dated_chat("09:15"), lora=[{"id": 0, "scale": 0.5}])
    assert miss["text"] == "another model or setting: the adapters' scales"


def test_no_snapshot_near(start):
    server = start("qwen35")
    text = words(1200, "long")
    why(server, [user(text)])
    server.restart()
    timings = server.post(CHAT, {"messages": [user(text[:2000] + "? Why?")], "max_tokens": 1})["timings"]
    assert (timings["cache_why"]["cause"], timings["cache_n"]) == ("no_snapshot", 0)
    assert 0 < timings["prompt_n"] - timings["cache_why"]["lost_n"] < 16


def test_every_dialect_gives_the_cause(start):
    server = start("qwen35")
    rest = words(100, "rest")
    bodies = {
        "/v1/messages": lambda text: {"system": text, "messages": [user("Hi")], "max_tokens": 1},
        "/v1/responses": lambda text: {"instructions": text, "input": "Hi", "max_output_tokens": 1},
        CHAT: lambda text: {"messages": [user(text)], "max_tokens": 1},
        "/v1/completions": lambda text: {"prompt": text, "max_tokens": 1},
        "/completion": lambda text: {"prompt": text, "n_predict": 1},
    }
    for path, body in bodies.items():
        server.post(path, body(f"é 1 {rest}") | {"cache_salt": path})
        whole = server.post(path, body(f"é 2 {rest}") | {"cache_salt": path})
        *_, last = (e for e in server.stream(path, body(f"é 3 {rest}") | {"cache_salt": path}) if "timings" in e)
        assert [reply["timings"]["cache_why"]["change"]["offset"] for reply in (whole, last)] == [2, 2], path


def test_a_cancelled_prompt_is_not_taken_for_evicted(start):
    server = start("llama", "-ub", 32)
    body = {"messages": [user(words(3500, "long"))], "max_tokens": 400, "return_progress": True}
    with closing(server.stream(CHAT, body)) as events:
        next(event for event in events if event.get("prompt_progress", {}).get("processed"))
    wait_until(lambda: server.get("/cache/requests")["requests"][0]["state"] == "stopped")
    assert why(server, body["messages"]) == NEW_TEXT
