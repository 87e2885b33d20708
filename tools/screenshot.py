"""Photograph the server's page while it replays an agent's conversation, as in docs/page.png.

    python -m tools.screenshot CONVERSATION.json PICTURE.png -- build/reprise serve -m MODEL.gguf

The conversation must be a system prompt, a task and ten or more tool calls, and the model must have Qwen3.5's template.
The replay adds a restart, side requests, and a clock in the system prompt.
"""

import argparse
import json
from contextlib import closing
from pathlib import Path
from typing import Any

from tools.browser import chromium
from tools.conversation import Messages, message, scripted, user
from tools.server import Server, running

CHAT = "/v1/chat/completions"


def with_clock(chat: Messages, time: str) -> Messages:
    paragraphs = chat[0]["content"].split("\n\n")
    paragraphs.insert(len(paragraphs) - 1, f"Current time: {time}")
    return [message("system", "\n\n".join(paragraphs)), *chat[1:]]


class Agent:
    """Has the model write the recorded answers, and sends them back with the recorded results."""

    def __init__(self, server: Server, conversation: dict[str, Any]) -> None:
        self.server, self.tools = server, conversation["tools"]
        self.chat, self.recorded = conversation["messages"][:2], conversation["messages"][2:]

    def request(self, time: str) -> dict[str, Any]:
        answer = self.recorded[0]
        calls = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in answer["tool_calls"]]
        script = scripted(self.server, answer["content"].strip(), calls)
        return {"messages": with_clock(self.chat, time), "tools": self.tools} | script

    def take_turn(self, time: str) -> None:
        answer = self.server.post(CHAT, self.request(time))["choices"][0]["message"]
        self.chat += [answer, self.recorded[1] | {"tool_call_id": answer["tool_calls"][0]["id"]}]
        del self.recorded[:2]

    def ask_aside(self, time: str, question: str) -> None:
        body = {"messages": with_clock([self.chat[0], user(question)], time), "tools": self.tools}
        self.server.post(CHAT, body | scripted(self.server, calls=[("bash", {"command": "git log --oneline"})]))


def replay(server: Server, conversation: dict[str, Any]) -> dict[str, Any]:
    """Returns the next request, unsent."""
    agent = Agent(server, conversation)
    agent.ask_aside("14:01", "List the latest commits, and say which of them touch the tests. Keep it to a few lines.")
    agent.take_turn("14:02")
    server.restart()
    for time in ["14:02", "14:02", "14:03", "14:03", "14:03", "14:04", "14:04"]:
        agent.take_turn(time)
    agent.ask_aside("14:04", "Find out when TimeDelta was last changed, and by which commit. Do not edit any file.")
    agent.take_turn("14:04")
    return agent.request("14:04") | {"return_progress": True}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("conversation", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("command", nargs="+", help="the server's command line, after --")
    parser.add_argument("--dark", action="store_true")
    args = parser.parse_args()
    with running(*args.command) as server, chromium() as browser:
        last = replay(server, json.loads(args.conversation.read_text()))
        page = browser.new_page(
            viewport={"width": 1280, "height": 800},
            device_scale_factor=1.5,
            color_scheme="dark" if args.dark else "light",
        )
        page.goto(server.url)
        page.wait_for_selector("#tree .branch")
        with closing(server.stream(CHAT, last)) as events:
            for event in events:
                progress = event.get("prompt_progress", {})
                if progress.get("processed", 0) > progress.get("cache", 0):
                    break
            page.wait_for_timeout(400)
            page.screenshot(path=args.picture, full_page=True)


if __name__ == "__main__":
    main()
