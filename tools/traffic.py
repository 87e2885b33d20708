"""Seeded traffic in every dialect: ordinary, cut short and mangled. As a program, a soak test.

python -m tools.traffic --minutes 30 -- build/reprise serve -m build/models/qwen35-tiny.gguf --cache-ram 64
"""

import argparse
import copy
import json
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import Any

from tools.conversation import Messages, message, user, words
from tools.server import RefusedError, Server, running

SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "pattern": "^x+$"}, "b": {"maximum": 3}}}
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMA}
QWEN_END_OF_TURN = 151645
ODD_VALUES: list[Any] = [
    None, True, 0, -1, 0.5, 1e38, -1e38, 2**31 - 1, 2**31, -(2**63), 2**64, "", "\x00", "🦜", "<|im_end|>", "(" * 9999,
    "{", "system", "assistant", "tool", [], [[]], [-1], ["x", 1], {}, {"type": "x"}, {"$ref": "#"}, [{"type": "text"}],
]  # fmt: skip
SETTINGS = (  # noqa: SIM905
    "temperature top_k top_p min_p typical_p top_n_sigma xtc_probability dynatemp_range repeat_penalty repeat_last_n "
    "presence_penalty frequency_penalty dry_multiplier dry_base dry_allowed_length dry_sequence_breakers mirostat "
    "mirostat_tau min_keep samplers seed n n_probs logprobs logit_bias stop grammar json_schema response_format "
    "grammar_lazy grammar_triggers tool_choice reasoning_effort reasoning_budget_tokens chat_template_kwargs "
    "continue_final_message id_slot response_fields stream stream_options cache_salt thinking text extra_params"
).split()


def requests_for(chat: Messages) -> dict[str, dict[str, Any]]:
    """The conversation, with a tool round trip after it, as a request to each route that generates."""
    call = {"name": "f", "arguments": '{"a": "x"}'}
    text = " ".join(turn["content"] for turn in chat)
    found = [{"type": "tool_reference", "tool_name": "f"}]
    return {
        "/v1/chat/completions": {"tools": [{"type": "function", "function": FUNCTION}], "messages": [
            *chat, message("assistant", None, tool_calls=[{"type": "function", "id": "1", "function": call}]),
            message("tool", [{"type": "text", "text": "Done."}], tool_call_id="1")]},
        "/v1/responses": {
            "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function", **FUNCTION}]}],
            "input": [*chat, {"type": "reasoning", "summary": [], "content": [{"text": "Hm."}]},
                      {"type": "function_call", "call_id": "1", "namespace": "n", **call},
                      {"type": "function_call_output", "call_id": "1", "output": "Done."}]},
        "/v1/messages": {
            "system": [{"type": "text", "text": "Help."}], "tools": [{"name": "f", "input_schema": SCHEMA}],
            "messages": [*chat, message("assistant", [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]),
                         user([{"type": "tool_result", "tool_use_id": "1", "content": found}])]},
        "/v1/completions": {"prompt": text},
        "/completion": {"prompt": [text, 100], "json_schema": SCHEMA},
        "/infill": {"input_prefix": text, "input_suffix": [100], "input_extra": [{"filename": "f", "text": "x"}]},
    }  # fmt: skip


def mangle(value: Any, rng: random.Random) -> None:
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], (dict, list)) and value[key] and rng.random() < 0.75:
        mangle(value[key], rng)
    elif rng.random() < 0.25:
        del value[key]
    else:
        value[key] = copy.deepcopy(rng.choice(ODD_VALUES))


def send_mangled(server: Server, rng: random.Random) -> int:
    """The status of a request with a few parts removed or replaced. Raises if it is a failure of the server's."""
    path, body = rng.choice(list(copy.deepcopy(requests_for([user("Hello")])).items()))
    for _ in range(rng.randrange(1, 4)):
        if body and rng.random() < 0.5:
            mangle(body, rng)
        else:
            body[rng.choice(SETTINGS)] = copy.deepcopy(rng.choice(ODD_VALUES))
    if rng.random() < 0.1:
        body["samplers"] = "".join(rng.choices("dkypsmtxiea", k=rng.randrange(6)))
    if rng.random() < 0.1:
        body["logit_bias"] = [[QWEN_END_OF_TURN, rng.choice([False, 1e38])]]
    data = bytearray(json.dumps(body | {"max_tokens": 3}).encode())
    if rng.random() < 0.05:
        data[rng.randrange(len(data))] = rng.randrange(128, 256)
    try:
        with server.open(path, bytes(data)) as reply:
            reply.read().decode()
            return int(reply.status)
    except OSError as error:
        raise RuntimeError(f"{path} broke the connection for {re.sub(rb'[(]+', b'(', data)!r}") from error
    except RefusedError as refusal:
        if refusal.status >= 500:
            raise RuntimeError(f"{refusal} for {bytes(data[:2000])!r}") from None
        return refusal.status


def converse(server: Server, rng: random.Random, until: float, pause: float) -> Counter[str]:
    counts: Counter[str] = Counter()
    chat: Messages = []
    while time.monotonic() < until:
        chat = [*(chat if len(chat) < 16 else []), user(words(rng.randrange(5, 100), rng.getrandbits(64)))]
        path, body = rng.choice(list(requests_for(chat).items()))
        body |= {"max_tokens": rng.randrange(1, 24)}
        kind = rng.choice(["whole", "streamed", "cut short", "mangled"])
        if kind == "whole":
            server.post(path, body)
        elif kind == "mangled":
            send_mangled(server, rng)
        else:
            with closing(server.stream(path, body | {"return_progress": True})) as stream:
                events = list(islice(stream, rng.randrange(1, 6) if kind == "cut short" else None))
            if any("error" in event or event.get("type") == "response.failed" for event in events):
                raise RuntimeError(f"{path}: {events[-1]}")
        counts[kind] += 1
        chat.append(message("assistant", words(10, len(chat))))
        time.sleep(rng.uniform(0, 2 * pause))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", nargs="+", help="the server's command line, after --")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--pause", type=float, default=0.5, help="mean seconds between a client's requests")
    args = parser.parse_args()
    until = time.monotonic() + 60 * args.minutes
    with running(*args.command) as server, ThreadPoolExecutor(args.clients) as pool:
        clients = [
            pool.submit(converse, server, random.Random(seed), until, args.pause) for seed in range(args.clients)
        ]
        for tenth in range(1, 11):
            time.sleep(6 * args.minutes)
            print(f"{tenth * args.minutes / 10:g} minutes: {server.resident_mib():.0f} MiB resident", flush=True)
            for client in clients:
                if client.done():
                    client.result()
        print(dict(sum((client.result() for client in clients), Counter())))


if __name__ == "__main__":
    main()
