"""Measure decoding with drafts against without, on a trained chat model. Run nothing else meanwhile."""

import argparse
import statistics
from pathlib import Path

from tools.conversation import user
from tools.server import running

SOURCE = Path(__file__).with_name("quantize.py").read_text(encoding="utf-8")
TASKS = {
    "an edit": f"```python\n{SOURCE}```\nRename the function to shrink. Reply with the whole file and nothing else.",
    "prose": "Write a long essay on why rivers matter to cities.",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    args = parser.parse_args()
    command = [args.build / "reprise", "serve", "-m", args.model, "-c", "2048"]
    with running(*command) as drafting, running(*command, "--spec-type", "none") as plain:
        for name, task in TASKS.items():
            ratios = []
            for seed in range(5):
                body = {"messages": [user(task)], "max_tokens": 200, "seed": seed}
                ours, base = (server.post("/v1/chat/completions", body) for server in (drafting, plain))
                if ours["choices"] != base["choices"]:
                    raise SystemExit("drafting changed an answer")
                ratios.append(base["timings"]["predicted_ms"] / ours["timings"]["predicted_ms"])
            print(
                f"{name}: {statistics.median(ratios):.2f}x, from {min(ratios):.2f}x to {max(ratios):.2f}x", flush=True
            )


if __name__ == "__main__":
    main()
