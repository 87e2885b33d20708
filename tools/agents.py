"""Run real coding agents against Reprise, and check that each request computes little more than is new in it.

    python -m tools.agents [pi] [opencode] [codex] [claude]

The agents come from npm, and run with a fresh home in a network namespace that has only loopback (Linux). A relay
between agent and server scripts the model's replies, since its weights are random, and counts tokens.
"""

import argparse
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from tools.conversation import scripted
from tools.replay import shared_length
from tools.server import RefusedError, Server, running

PACKAGES = [
    "@mariozechner/pi-coding-agent@0.73.1",
    "opencode-ai@1.19.5",
    "@openai/codex@0.177.4",
    "@anthropic-ai/claude-code@2.1.358",
]
MOST_WASTE = 16
ANSWER_HEADER = 8  # tokens at a prompt's end that the next may not share
COMMAND = "echo $((6 * 7))-marker"
Call = tuple[str, dict[str, Any]]


@dataclass
class Agent:
    program: str  # a pattern, in node_modules
    flags: list[str]
    resume: list[str]
    shell: Call
    delegate: list[Call]
    configure: Callable[[Path, str], dict[str, str]]  # given its home and the server's URL; returns variables


def write(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)


def configure_pi(home: Path, url: str) -> dict[str, str]:
    provider = {"baseUrl": url + "/v1", "api": "openai-completions", "apiKey": "none", "models": [{"id": "qwen"}]}
    write(home / ".pi/agent/models.json", json.dumps({"providers": {"local": provider}}))
    return {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}


def configure_opencode(home: Path, url: str) -> dict[str, str]:
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url + "/v1"}, "models": {"qwen": {}}}
    config = {"autoupdate": False, "model": "local/qwen", "provider": {"local": provider}}
    write(home / ".config/opencode/opencode.json", json.dumps(config))
    return {
        f"OPENCODE_DISABLE_{name}": "1" for name in ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"]
    }


def configure_codex(home: Path, url: str) -> dict[str, str]:
    lines = ['model = "qwen"', 'model_provider = "local"', "check_for_update_on_startup = false"]
    lines += ['sandbox_mode = "read-only"', "analytics.enabled = false", "[model_providers.local]", 'name = "Reprise"']
    lines += [f'base_url = "{url}/v1"', 'wire_api = "responses"']
    write(home / ".codex/config.toml", "\n".join(lines))
    return {}


def configure_claude(home: Path, url: str) -> dict[str, str]:
    quiet = ["DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
    return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none", "ANTHROPIC_MODEL": "qwen"} | dict.fromkeys(
        quiet, "1"
    )


TASK = {"description": "Look around", "prompt": "Look around."}
AGENTS = {
    "pi": Agent(".bin/pi", ["--provider", "local", "--model", "qwen", "-p"], ["-c"],
                ("bash", {"command": COMMAND}), [], configure_pi),
    "opencode": Agent("opencode-linux-*/bin/opencode", ["run", "--pure"], ["-c"], ("bash", {"command": COMMAND}),
                      [("task", TASK | {"subagent_type": "general"})], configure_opencode),
    "codex": Agent(".bin/codex", ["exec"], ["resume", "--last"], ("exec_command", {"cmd": COMMAND}),
                   [("multi_agent_v1__spawn_agent", {"message": "Look around."})], configure_codex),
    "claude": Agent("@anthropic-ai/claude-code-linux-*/claude", ["--allowedTools=Bash(echo:*)", "-p"], ["-c"],
                    ("Bash", {"command": COMMAND}), [("Agent", TASK)], configure_claude),
}  # fmt: skip


@dataclass
class Relay:
    server: Server
    calls: list[Call] = field(default_factory=list)  # to make next, one in each reply
    prompts: list[list[int]] = field(default_factory=list)
    branches: set[int] = field(default_factory=set)
    wastes: list[int | None] = field(default_factory=list)  # None for the first to branch where it does
    refusals: list[str] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def answer(self, path: str, body: dict[str, Any]) -> tuple[str, bytes]:
        is_messages = path.endswith("/messages")
        counter = path + ("/count_tokens" if is_messages else "/input_tokens")
        tokens = self.server.post(counter, body | {"return_tokens": True})["tokens"]
        calls = [self.calls.pop(0)] if self.calls and body.get("tools") else []
        script = scripted(self.server, "" if calls else "All done.", calls)
        scripted_body = body | ({"extra_params": script} if is_messages else script)
        with self.server.open(path, json.dumps(scripted_body).encode()) as reply:
            kind, content = reply.headers["Content-Type"], reply.read()
        computed = int(content.rsplit(b'"input_tokens":' if is_messages else b'"prompt_n":', 1)[1].split(b",")[0])
        shared = max((shared_length(tokens, other) for other in self.prompts), default=0)
        goes_on = any(tokens[: len(other) - ANSWER_HEADER] == other[:-ANSWER_HEADER] for other in self.prompts)
        ideal = max(1, len(tokens) - shared)
        print(
            f"    {len(tokens):6} tokens, {computed:6} computed, {ideal:6} ideal",
            *(name for name, _ in calls),
            flush=True,
        )
        self.prompts.append(tokens)
        self.wastes.append(computed - ideal if goes_on or shared in self.branches else None)
        self.branches.add(shared)
        return kind, content

    def listen(self) -> HTTPServer:
        relay = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                try:
                    with relay.lock:
                        status, (kind, content) = 200, relay.answer(self.path.split("?")[0], body)
                except RefusedError as refusal:
                    relay.refusals.append(str(refusal))
                    status, kind, content = refusal.status, "application/json", refusal.body
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(content)))
                with suppress(ConnectionError):  # an agent may leave without waiting for its subagent
                    self.end_headers()
                    self.wfile.write(content)

            def log_message(self, *_: Any) -> None:
                pass

        listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        return listener


def try_agent(agent: Agent, modules: Path, server: Server) -> bool:
    relay = Relay(server)
    home = server.home / "home"
    search = [*(str(rg.parent) for rg in modules.glob("@openai/**/rg")), os.environ["PATH"]]
    env = {"HOME": str(home), "PATH": ":".join(search)}
    env |= agent.configure(home, f"http://127.0.0.1:{relay.listen().server_port}")

    def step(name: str, folder: str, text: str, calls: list[Call], resume: bool = False, judged: int = 0) -> bool:
        """At least `judged` of its requests must go on from an earlier one, or branch where one did."""
        print(f"  {name}", flush=True)
        subprocess.run(["git", "init", "-q", home / folder], check=True)
        relay.calls, before = list(calls), len(relay.wastes)
        command = [str(min(modules.glob(agent.program))), *agent.flags, *(agent.resume if resume else []), text]
        result = subprocess.run(
            command,
            cwd=home / folder,
            env=env | {"PWD": str(home / folder)},
            input="",
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        wastes = relay.wastes[before:]
        works = result.returncode == 0 and "All done." in result.stdout and len(wastes) > len(calls)
        if not works or relay.refusals:
            print(result.stdout[-1000:], result.stderr[-1000:], *relay.refusals[:1])
        time.sleep(1)  # as a person would
        bounded = [waste <= MOST_WASTE for waste in wastes if waste is not None]
        return works and not relay.refusals and len(bounded) >= judged and all(bounded)

    passed = [step("a tool round trip", "project1", "Run the command.", [agent.shell], judged=1)]
    passed.append("42-marker" in server.post("/detokenize", {"tokens": relay.prompts[-1]})["content"])
    passed.append(step("a second turn", "project1", "Thank you.", [], resume=True, judged=1))
    if agent.delegate:
        passed.append(
            step("a subagent, then its parent", "project1", "Delegate.", agent.delegate, resume=True, judged=2)
        )
    for judged, text in enumerate(["Say hello.", "Name a colour."]):
        passed.append(step("a new chat in the same folder", "project1", text, [], judged=judged))
    for judged, folder in enumerate(["project2", "project3"]):
        passed.append(step("a new chat in another folder", folder, "Say hello.", [], judged=judged))
    print("  passed" if all(passed) else f"  FAILED: {passed}")
    return all(passed)


def bring_up_loopback() -> None:
    set_interface_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_interface_flags, struct.pack("16sH22x", b"lo", up))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="AGENT", default=list(AGENTS))
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--folder", type=Path, default=Path(".deps/agents"), help="to install them in")
    args = parser.parse_args()
    modules = args.folder.resolve() / "node_modules"
    if "REPRISE_CONFINED" not in os.environ:
        if not modules.exists():
            subprocess.run(["npm", "install", "--ignore-scripts", "--prefix", args.folder, *PACKAGES], check=True)
        again = ["unshare", "--map-root-user", "--net", sys.executable, "-m", "tools.agents", *sys.argv[1:]]
        return subprocess.call(again, env=os.environ | {"REPRISE_CONFINED": "1"})
    bring_up_loopback()
    failures = 0
    for name in args.names:
        print(name)
        with running(args.build / "reprise", "serve", "-m", "build/models/qwen35-tiny.gguf", "-c", "65536") as server:
            failures += not try_agent(AGENTS[name], modules, server)
    return failures


if __name__ == "__main__":
    sys.exit(main())
