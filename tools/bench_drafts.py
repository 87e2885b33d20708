"""Measure decoding with drafts against without, on a trained chat model. Run nothing else meanwhile."""

import argparse
import statistics
from pathlib import Path

from tools.conversation import user
from tools.server import running

SOURCE = Path(__file__).with_name("quantize.py").read_text(encoding="utf-8")
TASKS = {
    "edit": f"```python\n{SOURCE}```\nRename the function to shrink. Reply with the whole file and nothing else.",
    "prose": "Write a long essay on why rivers matter to cities.",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("flags", nargs="*", help="for the server that drafts, after --")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", choices=TASKS, action="append")
    args = parser.parse_args()
    command = [args.build / "reprise", "serve", "-m", args.model, "-c", "2048"]
    with running(*command, *args.flags) as drafting, running(*command, "--spec-type", "none") as plain:
        for name in args.only or TASKS:
            ratios, drafted, accepted = [], 0, 0
            for seed in range(args.seeds):
                # As plain text, so that neither server goes on to prepare a next turn while the other is timed.
                body = plain.post("/apply-template", {"messages": [user(TASKS[name])]}) | {
                    "n_predict": 200,
                    "seed": seed,
                }
                order = (drafting, plain)[:: -1 if seed % 2 else 1]
                replies = {server: server.post("/completion", body) for server in order}
                if replies[drafting]["content"] != replies[plain]["content"]:
                    raise SystemExit("drafting changed an answer")
                timings = replies[drafting]["timings"]
                ratios.append(replies[plain]["timings"]["predicted_ms"] / timings["predicted_ms"])
                drafted += timings.get("draft_n", 0)
                accepted += timings.get("draft_n_accepted", 0)
            spread = f"from {min(ratios):.2f}x to {max(ratios):.2f}x"
            print(f"{name}: {statistics.median(ratios):.3f}x, {spread}; {accepted} of {drafted} accepted", flush=True)


if __name__ == "__main__":
    main()
