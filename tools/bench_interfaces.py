"""Time every interface beside stock llama.cpp's, and print a Markdown table. Run nothing else meanwhile.

The two take turns, and a figure is the median of its rounds, in milliseconds, as the client sees it. A cold request has
new text; a warm one repeats the cold one. The default model is tiny, so that arithmetic does not hide the interfaces.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tools.bench import print_row
from tools.conversation import user, words
from tools.server import Server, running

Command = Sequence[str | Path]
Timings = Iterator[tuple[str, float]]  # the name of a row, and seconds


@dataclass(frozen=True)
class Size:
    prompt: int  # words, of about a token each
    answer: int  # tokens


# The usual size, in benchmarks of llama.cpp, is a prompt of 512.
SIZES = {"small": Size(32, 8), "large": Size(5120, 320)}
DIALECTS: dict[str, Callable[[str, int], dict[str, Any]]] = {
    "/v1/chat/completions": lambda text, count: {"messages": [user(text)], "max_tokens": count},
    "/v1/responses": lambda text, count: {"input": text, "max_output_tokens": count},
    "/v1/messages": lambda text, count: {"messages": [user(text)], "max_tokens": count},
    "/completion": lambda text, count: {"prompt": text, "n_predict": count},
    "/v1/completions": lambda text, count: {"prompt": text, "max_tokens": count},
}
CACHE_ACTIONS = ["list", "stats", "check", "prune --cache-disk 1", "clear"]


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def wait_until_quiet(server: Server) -> None:
    """Reprise works on after an answer, which would slow whatever is timed next."""
    before, stat = None, Path(f"/proc/{server.process.pid}/stat")
    while (ticks := stat.read_text().rpartition(")")[2].split()[11:13]) != before:
        before = ticks
        time.sleep(0.15)


def generate(server: Server, path: str, text: str, count: int, streamed: bool) -> float:
    body = DIALECTS[path](text, count) | {"stream": streamed, "ignore_eos": True, "seed": 1}
    began = time.perf_counter()
    with server.open(path, json.dumps(body).encode()) as reply:
        content = reply.read()
    taken = time.perf_counter() - began
    if re.findall(rb'"(?:predicted_n|output_tokens)":(\d+)', content)[-1:] != [b"%d" % count]:
        raise RuntimeError(f"{path} of {server.command[0]} did not generate {count} tokens: {content[-300:]!r}")
    wait_until_quiet(server)
    return taken


def dialect(path: str, streamed: bool, server: Server, size: Size, seed: int) -> Timings:
    name = f"`{path}`, streamed" if streamed else f"`{path}`"
    for state in ["cold", "warm"]:
        yield f"{name}, {state}", generate(server, path, words(size.prompt, f"{name} {seed}"), size.answer, streamed)


def text_routes(server: Server, size: Size, seed: int) -> Timings:
    text = words(size.prompt, f"text {seed}")
    for path, body in [
        ("/tokenize", {"content": text}),
        ("/detokenize", {"tokens": list(range(1000, 1000 + size.prompt))}),
        ("/apply-template", {"messages": [user(text)]}),
        ("/v1/messages/count_tokens", {"messages": [user(words(size.prompt, f"count {seed}"))]}),
    ]:
        yield f"`{path}`", seconds(partial(server.post, path, body))


def embeddings(server: Server, size: Size, seed: int) -> Timings:
    texts = [words(32, f"{seed} {number}") for number in range(size.prompt // 32)]
    yield "`/v1/embeddings`, 32 words a text", seconds(lambda: server.post("/v1/embeddings", {"input": texts}))
    wait_until_quiet(server)


def stop_and_start(server: Server, size: Size, seed: int) -> Timings:
    """With the cache as the requests have left it."""
    generate(server, "/v1/chat/completions", words(size.prompt, f"last {seed}"), 1, streamed=False)
    began = time.perf_counter()
    server.process.terminate()
    server.process.wait()  # Server.stop() polls, too coarsely for this
    yield "shutdown", time.perf_counter() - began
    yield "start-up", seconds(server.start)
    wait_until_quiet(server)


def run(command: Command, home: Path) -> float:
    environment = os.environ | {"XDG_CACHE_HOME": str(home)}
    return seconds(lambda: subprocess.run(command, input=b"", capture_output=True, env=environment, check=True))


def complete(program: Command, size: Size, seed: int) -> Timings:
    with TemporaryDirectory() as folder:
        home = Path(folder)
        with_file: Command = ["--prompt-cache", home / "prompt.cache"]
        for name, text, flags in [
            ("cold", "plain", []),
            ("writing `--prompt-cache`", "kept", with_file),
            ("reading `--prompt-cache`", "kept", with_file),
        ]:
            task = ["-no-cnv", "--ignore-eos", "-n", str(size.answer), "-p", words(size.prompt, f"{text} {seed}")]
            yield f"`complete`, {name}", run([*program, *task, *flags], home)


def cache_actions(server: Server, size: Size, seed: int) -> Timings:
    """`why` asks the server, and each of the others works on a copy of what it has written."""
    yield "`cache why`", run([server.command[0], "cache", "why", "--url", server.url], server.home)
    for action in CACHE_ACTIONS:
        with TemporaryDirectory() as home:
            shutil.copytree(server.home / "reprise", Path(home, "reprise"))
            yield f"`cache {action.split()[0]}`", run([server.command[0], "cache", *action.split()], Path(home))


def compare(measure: Callable[[Any, Size, int], Timings], subjects: Sequence[object], size: str, rounds: int) -> None:
    """`subjects` are Reprise's, then llama.cpp's if it has one."""
    times: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in subjects])
    for seed in range(rounds):
        for side, subject in list(enumerate(subjects))[:: -1 if seed % 2 else 1]:
            for name, taken in measure(subject, SIZES[size], seed):
                times[name][side].append(taken * 1000)
    for name, sides in times.items():
        ours, *stock = map(statistics.median, sides)
        print_row(name, size, f"{ours:.1f}", *([f"{stock[0]:.1f}", f"{stock[0] / ours:.2f}x"] if stock else ["", ""]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, default=Path("build/models/qwen35-tiny.gguf"))
    parser.add_argument("--embedder", type=Path, default=Path("build/models/bert-tiny.gguf"))
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--peer", type=Path, default=Path("build/peer/bin"), help="stock llama.cpp's programs")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=SIZES, action="append")
    args = parser.parse_args()
    reprise = args.build / "reprise"
    servers = [[reprise, "serve"], [args.peer / "llama-server"]]
    threads = ["-t", str(args.threads)]
    flags = ["-m", args.model, "-c", "32768", *threads]
    embedding_flags = ["-m", args.embedder, "--embeddings", "--pooling", "mean", *threads]

    print_row("Interface", "Input", "Reprise, ms", "llama.cpp, ms", "Speed-up")
    print_row("---", "---", "--:", "--:", "--:")
    for size in args.only or SIZES:
        rows = partial(compare, size=size, rounds=args.rounds)
        with ExitStack() as stack:
            pair = [stack.enter_context(running(*server, *flags)) for server in servers]
            for path in DIALECTS:
                for streamed in [False, True]:
                    rows(partial(dialect, path, streamed), pair)
            rows(text_routes, pair)
            rows(cache_actions, pair[:1])
            rows(stop_and_start, pair)
            rows(embeddings, [stack.enter_context(running(*server, *embedding_flags)) for server in servers])
        rows(complete, [[reprise, "complete", *flags], [args.peer / "llama-completion", *flags]])


if __name__ == "__main__":
    main()
