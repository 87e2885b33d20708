"""Measure what the cache costs and saves, through the server. Run nothing else meanwhile.

overhead  a cold prefill with the cache on, against the same with it off
restart   the first token of a long conversation after a restart, against cold
outside   the time outside the model for a short turn on a long conversation, beside llama-server
written   the bytes written to disk for each turn of a conversation
startup   the time to start, against the size of the disk cache
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tools.conversation import Messages, agent_run, message, user, words
from tools.server import Server, running

Command = list[str | Path]
SETTLE = 3  # seconds for idle work and disk writes to end


def ask(server: Server, chat: Messages) -> tuple[float, Any]:
    began = time.perf_counter()
    reply = server.post("/v1/chat/completions", {"messages": chat, "max_tokens": 1})
    return time.perf_counter() - began, reply["timings"]


def overhead(ours: Command, stock: Command) -> None:
    prompts: dict[str, Callable[[int], Messages]] = {
        "one message of 64 tokens": lambda seed: [user(words(54, seed))],
        "one message of 512": lambda seed: [user(words(502, seed))],
        "one message of 4,096": lambda seed: [user(words(4086, seed))],
        "29 messages": lambda seed: [user(words(20, seed)), *agent_run()[2:], *agent_run(1, seed)[1:]],
    }

    def cold_seconds(prompt: Callable[[int], Messages], *flags: str) -> float:
        # One server at a time, or the idle work of one would slow the other.
        with running(*ours, *flags) as server:
            times = []
            for seed in range(3):
                time.sleep(SETTLE)
                times.append(ask(server, prompt(seed))[0])
            return statistics.median(times)

    for name, prompt in prompts.items():
        without, with_cache = cold_seconds(prompt, "--cache-ram", "0", "--cache-disk", "0"), cold_seconds(prompt)
        print(f"{name}: {with_cache:.3f} s against {without:.3f} s, {with_cache / without - 1:+.1%}", flush=True)


def restart(ours: Command, stock: Command) -> None:
    chat = [user(words(16000, 1))]
    with running(*ours) as server:
        cold, _ = ask(server, chat)
        print(f"cold: {cold:.1f} s")
        for _ in range(5):
            server.restart()
            warm, timings = ask(server, chat)
            print(f"after a restart: {warm:.3f} s, {timings['prompt_n']} computed: {cold / warm:.0f}x", flush=True)


def outside(ours: Command, stock: Command) -> None:
    for name, command in [("Reprise", ours), ("llama-server", stock)]:
        chat = [user(words(200, "task"))]
        for turn in range(100):
            chat += [message("assistant", words(40, turn)), user(words(245, f"output {turn}"))]
        with running(*command) as server:
            ask(server, chat)
            totals, outsides = [], []
            for turn in range(15):
                chat += [message("assistant", "Done."), user(words(10, f"next {turn}"))]
                seconds, timings = ask(server, chat)
                totals.append(seconds * 1000)
                outsides.append(seconds * 1000 - timings["prompt_ms"])
        print(
            f"{name}: at {timings['cache_n']} tokens a turn takes {statistics.median(totals):.1f} ms,",
            f"{statistics.median(outsides):.1f} of them outside prompt_ms",
        )


def written(ours: Command, stock: Command) -> None:
    def bytes_written(server: Server) -> int:
        time.sleep(SETTLE)
        return int(re.findall(r"wchar: (\d+)", Path(f"/proc/{server.process.pid}/io").read_text())[0])

    for name, pause, turns in [("pausing after each turn", SETTLE, 5), ("without pauses", 0, 20)]:
        with running(*ours) as server:
            chat = [user(words(500, "task"))]
            ask(server, chat)
            before = bytes_written(server)
            for turn in range(turns):
                chat += [message("assistant", words(50, turn)), user(words(190, f"output {turn}"))]
                _, timings = ask(server, chat)
                time.sleep(pause)
            mib = (bytes_written(server) - before) / turns / 2**20
            print(f"{name}: {mib:.1f} MiB for each turn of {timings['prompt_n']} tokens")


def startup(ours: Command, stock: Command) -> None:
    with running(*ours) as server:
        for stored, wanted in [(0, 0), (0, 300), (300, 3000)]:
            for number in range(stored, wanted):
                server.post("/completion", {"prompt": f"{number} {words(20, number)}", "n_predict": 1})
            times = []
            for _ in range(5):
                server.stop()
                began = time.perf_counter()
                server.start()
                times.append(time.perf_counter() - began)
            print(f"{wanted} conversations on disk: {statistics.median(times):.2f} s")


def main() -> None:
    measures = {measure.__name__: measure for measure in [overhead, restart, outside, written, startup]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("model", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    args = parser.parse_args()
    flags = ["-m", args.model, "-c", "32768"]
    measures[args.measure]([args.build / "reprise", "serve", *flags], [args.build / "peer/bin/llama-server", *flags])


if __name__ == "__main__":
    main()
