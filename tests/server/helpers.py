import copy
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tools.conversation import message, user, words
from tools.replay import shared_length

BUILD = Path(os.environ.get("REPRISE_BUILD", "build")).resolve()
REPRISE = BUILD / "reprise"
KINDS = ["qwen35", "gemma4", "llama", "mamba"]
CHAT = "/v1/chat/completions"
MARKED = {"temperature": 0, "logprobs": True, "top_logprobs": 3}  # so that any drift shows


def tiny(kind):
    return Path(f"build/models/{kind}-tiny.gguf").resolve()


def needs_snapshots(kind):
    return kind in ("qwen35", "mamba")


def boundary_waste(kind):
    return 8 if needs_snapshots(kind) else 0


def any_waste(kind, distance_to_end):
    return min(512, 16 + distance_to_end // 4) if needs_snapshots(kind) else 0


def rounds(usual):
    return usual * int(os.environ.get("REPRISE_ROUNDS", 1))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def run(*arguments, home, stdin="", env=None):
    environment = os.environ | {"XDG_CACHE_HOME": str(home)} | (env or {})
    command = [REPRISE, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment, timeout=300)


def dated_chat(clock, turns=2):
    """A conversation whose system prompt has `clock` at offset 13."""
    chat = [message("system", f"The time is: {clock}\n{words(120, 'rules')}")]
    for turn in range(turns):
        chat += [user(words(30, f"question {turn}")), message("assistant", words(30, f"answer {turn}"))]
    return [*chat, user("Go on.")]


def why(server, messages, headers=None, **settings):
    """Sends a chat, and returns the server's account of what it had to compute."""
    return server.post(CHAT, {"messages": messages, "max_tokens": 1} | settings, headers)["timings"]["cache_why"]


@dataclass
class Turn:
    tokens: list
    ideal: int  # the tokens that no earlier prompt had
    reply: dict

    @property
    def work(self):
        return self.reply["timings"]["prompt_n"]

    @property
    def waste(self):
        return self.work - self.ideal

    @property
    def answer(self):
        return self.reply["choices"][0]["message"]


class Client:
    """Keeps track of the work that each request should take, and of the answers, to compare them with cold ones."""

    def __init__(self, server, **defaults):
        self.server, self.defaults, self.sent = server, MARKED | {"max_tokens": 1} | defaults, []

    def ask(self, messages, **settings):
        body = self.defaults | {"messages": copy.deepcopy(messages)} | settings
        tokens = self.server.tokens(body)
        shared = max((shared_length(tokens, turn.tokens) for _, turn in self.sent), default=0)
        turn = Turn(tokens, max(1, len(tokens) - shared), self.server.post(CHAT, body))
        self.sent.append((body, turn))
        return turn

    def ask_and_pause(self, messages, **settings):
        """Give the server time to prepare for the next turn. Earlier turns must have been of this conversation."""
        before = self.server.log.read_text().count("slot ")
        turn = self.ask(messages, **settings)

        def has_worked_since():
            log = self.server.log.read_text()
            return log.count("slot ") > before and log.rfind("idle: ") > log.rfind("slot ")

        wait_until(has_worked_since)
        return turn

    def assert_equal_to_cold(self, last=6):
        for body, turn in self.sent[-last:]:
            cold = self.server.post(CHAT, body | {"cache_prompt": False})
            assert cold["timings"]["prompt_n"] == len(turn.tokens)
            assert cold["choices"][0]["logprobs"] == turn.reply["choices"][0]["logprobs"]
