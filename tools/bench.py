"""Measure Reprise beside stock llama.cpp, and beside any other build of llama-bench, in one run.

Prints Markdown tables. Reprise's kernels are driven by llama-bench's own code, so all are timed alike. The programs
take turns, round by round, and each figure is the median of its rounds. Run nothing else meanwhile.
"""

import argparse
import json
import os
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools import replay
from tools.conversation import words
from tools.server import Server, running


@dataclass(frozen=True)
class Case:
    name: str
    prompt: int = 0
    generated: int = 0
    depth: int = 0
    repeats: int = 3


SHORT = [Case("prefill 512", prompt=512), Case("prefill 16", prompt=16, repeats=10), Case("decode", generated=32)]
LONG = [Case("prefill 8192", prompt=8192, repeats=1), Case("decode at 8192", generated=32, depth=8192, repeats=1)]


class Program:
    """A llama-bench. Forks differ in how they ask for depth, and some can repack weights, which may or may not help."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path
        self.help = subprocess.run([path, "--help"], capture_output=True, text=True, check=False).stdout

    def speed(self, model: Path, case: Case, threads: int) -> float:
        shape = f"-p {case.prompt} -n {case.generated}"
        if case.depth:
            shape = (
                f"{shape} -d {case.depth}"
                if "--n-depth" in self.help
                else f"-p 0 -n 0 -gp {case.depth},{case.generated}"
            )
        flags = f"{shape} -t {threads} -r {case.repeats} -fa 1 -o json" + (" -rtr 0" if "-rtr" in self.help else "")
        variants = {flags, flags.replace("-rtr 0", "-rtr 1")}
        outputs = (
            subprocess.check_output([self.path, "-m", model, *v.split()], stderr=subprocess.DEVNULL) for v in variants
        )
        return max(
            float(statistics.median(json.loads(output[output.index(b"[") :])[0]["samples_ts"])) for output in outputs
        )


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare_kernels(programs: list[Program], runs: list[tuple[Path, Case]], threads: int, rounds: int) -> None:
    print_row("Model", "Tokens a second", *(program.name for program in programs))
    print_row("---", "---", *["--:"] * len(programs))
    for model, case in runs:
        turns = [
            [program.speed(model, case, threads) for program in programs] for _ in range(1 if case in LONG else rounds)
        ]
        ours, *peers = map(statistics.median, zip(*turns, strict=True))
        print_row(model.stem, case.name, f"{ours:.1f}", *(f"{peer:.1f} ({ours / peer:.2f}x)" for peer in peers))


def streams_speed(server: Server, count: int) -> float:
    def generate(number: int) -> float:
        body = {"prompt": words(8, number), "n_predict": 128, "ignore_eos": True}
        return float(server.post("/completion", body)["timings"]["predicted_per_second"])

    with ThreadPoolExecutor(count) as clients:
        return sum(clients.map(generate, range(count)))


def compare_servers(servers: dict[str, list[str | Path]], conversation: str) -> None:
    """The second table: speeds through HTTP, and the sums over replay.py's workloads."""
    print_row("Server", "1 stream, tokens/s", "4 streams", "Prompt tokens computed", "Ideal", "Seconds to first tokens")
    print_row("---", *["--:"] * 5)
    for name, command in servers.items():
        with running(*command) as server:
            one, four = (statistics.median(streams_speed(server, count) for _ in range(3)) for count in (1, 4))
        results = [replay.run(command, replay.read_conversation(conversation), w, 1, False) for w in replay.WORKLOADS]
        computed, ideal, seconds = (sum(result[key] for result in results) for key in ("computed", "ideal", "seconds"))
        print_row(name, f"{one:.1f}", f"{four:.1f} ({four / one:.2f}x)", computed, ideal, f"{seconds:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+", help="the first also runs the long cases and the servers")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--stock", type=Path, default=Path("build/peer/bin"), help="stock llama.cpp's programs")
    parser.add_argument("--peer", type=Path, action="append", default=[], help="another llama-bench")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--conversation", default="generated", help="for replay.py")
    parser.add_argument("--only", choices=["short", "long", "servers"], action="append")
    args = parser.parse_args()
    parts = args.only or ["short", "long", "servers"]

    programs = [Program("Reprise", args.build / "reprise-bench"), Program("llama.cpp", args.stock / "llama-bench")]
    programs += [Program(f"peer {number}", path) for number, path in enumerate(args.peer, start=1)]
    runs = [(model, case) for model in args.models for case in SHORT if "short" in parts]
    runs += [(args.models[0], case) for case in LONG if "long" in parts]
    if runs:
        compare_kernels(programs, runs, args.threads, args.rounds)
        print()
    if "servers" in parts:
        flags = ["-m", args.models[0], "-c", "32768", "-t", str(args.threads)]
        servers = {
            "Reprise": [args.build / "reprise", "serve", *flags],
            "llama-server": [args.stock / "llama-server", *flags],
        }
        compare_servers(servers, args.conversation)


if __name__ == "__main__":
    main()
