"""Measure a llama-server-compatible server's prompt cache from the outside.

    python -m tools.replay CONVERSATION.json -- SERVER -m MODEL.gguf -c 32768

The server is started on loopback, with an empty cache, for each workload. Per workload it reports,
over every request but the first:

    computed  prompt tokens that the server says it evaluated (timings.prompt_n)
    ideal     tokens after the longest prefix shared with any earlier prompt (at least 1 a request)
    worst     the largest computed - ideal of one request
    seconds   wall time to the first token, summed
    differ    with --check: requests whose top log-probabilities are not those of a cache_prompt=false run
"""

import argparse
import copy
import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from tools.conversation import Messages, agent_run, user
from tools.server import Server, running

Workload = Iterator[Messages | None]  # None restarts the server
QUESTIONS = [
    "Summarize the text above in one line.",
    "Which file names does it mention, and what is each of them for? List them in order of appearance.",
    "Is anything in it contradictory?",
    "Give it a title. Keep the title under eight words, use no punctuation, and prefer words from the text itself.",
    "What would you check next, and why?",
]


def shared_length(a: list[int], b: list[int]) -> int:
    return sum(takewhile(bool, map(int.__eq__, a, b)))


def turns(chat: Messages) -> list[Messages]:
    """The requests that a client sends during the conversation."""
    return [chat[:i] for i, message in enumerate(chat) if message["role"] == "assistant"]


def document(chat: Messages) -> str:
    return "\n\n".join(message.get("content") or "" for message in chat)[:8000]


def append(chat: Messages, rng: random.Random) -> Workload:
    """An agent adds a turn at a time."""
    yield from turns(chat)


def one_letter(chat: Messages, rng: random.Random) -> Workload:
    """The same long message, a letter longer each time."""
    for suffix in ["", " A", " AB", " ABC"]:
        yield [user(document(chat) + suffix)]


def questions(chat: Messages, rng: random.Random) -> Workload:
    """One document, a different question after it each time."""
    for question in rng.sample(QUESTIONS, len(QUESTIONS)):
        yield [user(f"{document(chat)}\n\n{question}")]


def dated_system(chat: Messages, rng: random.Random) -> Workload:
    """New chats whose long system prompt has a clock near its end."""
    text = document(chat)
    for minute, question in enumerate(rng.sample(QUESTIONS, 4)):
        system = f"{text[:-400]}\nCurrent time: 09:{minute:02}\n{text[-400:]}"
        yield [{"role": "system", "content": system}, user(question)]


def edit_history(chat: Messages, rng: random.Random) -> Workload:
    """A long history arrives whole; then the client rewrites the middle of a late message."""
    history = turns(chat)[-1]
    yield history
    late = [i for i in range(len(history) // 2, len(history)) if history[i].get("content")]
    for index in sorted(rng.sample(late, min(4, len(late))), reverse=True):
        history = copy.deepcopy(history)
        text = history[index]["content"]
        history[index]["content"] = text[: rng.randrange(len(text))] + " [output pruned]"
        yield history


def revisit(chat: Messages, rng: random.Random) -> Workload:
    """After a long history, earlier requests come again."""
    requests = turns(chat)
    yield requests[-1]
    yield from rng.sample(requests[:-1], min(4, len(requests) - 1))


def side_requests(chat: Messages, rng: random.Random) -> Workload:
    """Between turns, a sub-task shares the conversation's first half."""
    for request in turns(chat)[-4:]:
        yield request
        yield [*turns(chat)[len(turns(chat)) // 2 - 1], {"role": "assistant", "content": "Done."},
               user(rng.choice(QUESTIONS))]  # fmt: skip


def restart(chat: Messages, rng: random.Random) -> Workload:
    """The server is restarted before the last turn."""
    yield turns(chat)[-2]
    yield None
    yield turns(chat)[-1]


WORKLOADS: dict[str, Callable[[Messages, random.Random], Workload]] = {
    w.__name__: w for w in [append, one_letter, questions, dated_system, edit_history, revisit, side_requests, restart]
}


def measure(server: Server, workload: Workload, tools: list[Any], check: bool) -> dict[str, Any]:
    seen: list[list[int]] = []
    rows, answers = [], []
    for messages in workload:
        if messages is None:
            server.restart()
            continue
        body = {"messages": messages, "max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": 5}
        body |= {"tools": tools} if tools else {}
        tokens = server.tokens(body)
        shared = max((shared_length(tokens, earlier) for earlier in seen), default=0)
        seen.append(tokens)
        began = time.perf_counter()
        reply = server.post("/v1/chat/completions", body)
        rows.append((reply["timings"]["prompt_n"], max(1, len(tokens) - shared), time.perf_counter() - began))
        answers.append((body, reply["choices"][0]["logprobs"]["content"]))
    computed, ideal, seconds = zip(*rows[1:], strict=True)
    result = {
        "requests": len(computed), "computed": sum(computed), "ideal": sum(ideal),
        "worst": max(c - i for c, i in zip(computed, ideal, strict=True)), "seconds": round(sum(seconds), 3),
        "first_tokens": rows[0][0], "first_seconds": round(rows[0][2], 3),
    }  # fmt: skip
    if check:
        cold = (server.post("/v1/chat/completions", body | {"cache_prompt": False}) for body, _ in answers[1:])
        result["differ"] = sum(
            warm != reply["choices"][0]["logprobs"]["content"]
            for (_, warm), reply in zip(answers[1:], cold, strict=True)
        )
    return result


def run(
    command: Sequence[str | Path], conversation: dict[str, Any], name: str, seed: int, check: bool
) -> dict[str, Any]:
    with running(*command) as server:
        workload = WORKLOADS[name](conversation["messages"], random.Random(seed))
        return {"workload": name} | measure(server, workload, conversation.get("tools", []), check)


def read_conversation(name: str) -> dict[str, Any]:
    return {"messages": agent_run()} if name == "generated" else json.loads(Path(name).read_text(encoding="utf-8-sig"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("conversation", help="a JSON file with OpenAI `messages` and `tools`, or `generated`")
    parser.add_argument("command", nargs="+", help="the server's command line, after --")
    parser.add_argument("--only", action="append", choices=WORKLOADS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    conversation = read_conversation(args.conversation)
    results = []
    for name in args.only or WORKLOADS:
        results.append(run(args.command, conversation, name, args.seed, args.check))
        print(json.dumps(results[-1]), flush=True)
    summed = [key for key in ("requests", "computed", "ideal", "seconds", "differ") if key in results[0]]
    print(json.dumps({"workload": "all"} | {key: round(sum(result[key] for result in results), 3) for key in summed}))


if __name__ == "__main__":
    main()
