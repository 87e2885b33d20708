"""Seeded text and conversations, for tests and benchmarks that must run without any data set."""

import json
import random
from collections.abc import Sequence
from typing import Any

from tools.server import Server

Messages = list[dict[str, Any]]

WORDS = (  # noqa: SIM905
    "the a of to and in is that it for on with as at by from file line test error value list name path data code run "
    "build read write open close check find change return call class type string number first last next old new same "
    "other small large wrong right empty full before after because when where which should must cannot will was has"
).split()


def words(count: int, seed: int | str) -> str:
    """Text of about one token a word, in any of the test vocabularies."""
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def message(role: str, content: Any, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def user(content: Any) -> dict[str, Any]:
    return message("user", content)


def scripted(server: Server, text: str = "", calls: Sequence[tuple[str, dict[str, Any]]] = ()) -> dict[str, Any]:
    """Settings that make any model with Qwen3.5's template give this reply, after a thought, in its usual tokens."""
    written = [
        f"<tool_call>\n<function={name}>\n"
        + "".join(
            f"<parameter={key}>\n{v if isinstance(v, str) else json.dumps(v)}\n</parameter>\n"
            for key, v in given.items()
        )
        + "</function>\n</tool_call>"
        for name, given in calls
    ]
    reply = "\n\n".join(filter(None, [text, "\n".join(written)]))
    tokens = server.post("/tokenize", {"content": f"Let me see.\n</think>\n\n{reply}"})["tokens"]
    return {"grammar": "root ::= " + " ".join(f"<[{token}]>" for token in tokens)}


def agent_run(turns: int = 14, seed: int = 1) -> Messages:
    """Shaped like a short run of a coding agent: a long task, then brief commands and outputs of uneven length."""
    rng = random.Random(seed)
    chat = [message("system", words(200, f"{seed} system")), user(words(1100, f"{seed} task"))]
    for turn in range(turns):
        chat.append(message("assistant", words(rng.randrange(30, 120), f"{seed} command {turn}")))
        chat.append(user(words(int(rng.lognormvariate(4.6, 0.9)) + 5, f"{seed} output {turn}")))
    return chat[:-1]
