"""The server's page, in headless Chromium."""

import re
import threading

import pytest
from helpers import CHAT, REPRISE, dated_chat, tiny, why
from playwright.sync_api import expect

from tools.browser import CHROMIUM, chromium
from tools.conversation import user, words
from tools.server import RefusedError, Server

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a page, which must turn out to have raised no error and asked no other site for anything."""
    context = browser.new_context(viewport={"width": 1280, "height": 1000})
    faults = []

    def open_page(server, path="/"):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        page.goto(server.url + path)
        return page

    yield open_page
    context.close()
    assert faults == []


def test_misses_are_shown_side_by_side_and_chosen_by_keyboard(serve, visit):
    server = serve("qwen35", "-t", 1)
    page = visit(server)
    expect(page.locator("#status")).to_have_text("Live")
    for clock in ["09:15", "09:16", "09:17"]:
        last = server.post(CHAT, {"messages": dated_chat(clock), "max_tokens": 1})["timings"]
    why(server, dated_chat("09:17"))
    rows = page.locator("#requests button")
    expect(rows.locator(".cause")).to_have_text(["new text only", "client changed", "client changed", "new text only"])
    expect(page.locator(".verdict")).to_have_text("The client changed message 0 (system) at offset 17")
    expect(page.locator("#detail del, #detail ins")).to_have_text(["16", "17"])
    assert page.locator("del").bounding_box()["y"] == page.locator("ins").bounding_box()["y"]
    expect(page.locator("#advice li")).to_contain_text(["There is a clock"])
    expect(page.locator("#tree .branch")).to_have_count(3)
    expect(page.locator("#tree circle").first).to_be_visible()
    expect(page.locator("#memory strong")).to_contain_text("MiB")
    share = float(re.search(r"[\d.]+", rows.nth(1).locator(".again").get_attribute("style"))[0])
    assert share == pytest.approx(100 * last["cache_why"]["lost_n"] / (last["cache_n"] + last["prompt_n"]), abs=0.01)

    for _ in range(3):
        page.keyboard.press("Tab")
    expect(rows.nth(1)).to_be_focused()
    page.keyboard.press("ArrowDown")
    expect(page.locator("#detail del, #detail ins")).to_have_text(["15", "16"])
    why(server, dated_chat("09:18"))
    expect(rows).to_have_count(5)
    expect(rows.nth(3)).to_be_focused()


def test_html_in_a_prompt_stays_text(serve, visit):
    server = serve("qwen35", "-t", 1, "--alias", "<b>model")
    old, new = "<img src=x onerror=alert(1)>", "</pre><script>alert(2)</script><b>&amp;"
    for markup in [old, new]:
        why(server, dated_chat(markup))
    page = visit(server)
    expect(page.locator("#detail pre").first).to_contain_text(old)
    expect(page.locator("#detail pre").last).to_contain_text(new)
    expect(page.locator("#tree")).to_contain_text("<script>alert(2)")
    expect(page.locator("#model")).to_have_text("<b>model")
    expect(page.locator("main img, main script, b")).to_have_count(0)
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")


def test_it_asks_for_a_key_and_shows_only_that_key_s_text(serve, visit):
    server = serve("llama", "-t", 1, "--api-key", "ann,bob")
    for clock in ["Secret", "Hidden"]:
        why(server, dated_chat(clock), {"X-Api-Key": "ann"})
    page = visit(server)
    expect(page.locator("#key")).to_be_focused()
    page.keyboard.type("eve\n")
    expect(page.locator("#status")).to_have_text("That key is not the server's")
    page.fill("#key", "ann")
    page.keyboard.press("Enter")
    expect(page.locator("del")).to_have_text("Secret")
    expect(page.locator("#tree")).to_contain_text(re.compile("Secret|Hidden"))

    page.click("#show-access")
    page.fill("#key", "bob")
    page.keyboard.press("Enter")
    expect(page.locator("#lost small")).to_have_text("in 0 of 0 requests")
    assert not re.search("Secret|Hidden", page.content())


def test_a_prefill_s_progress_is_live(serve, visit):
    server = serve("llama", "-t", 1, "-ub", 16)
    page = visit(server)
    seen = threading.Event()

    def send_until_seen():
        for attempt in range(100):
            body = {"messages": [user(words(30_000, attempt))], "max_tokens": 1, "return_progress": True}
            if any(seen.is_set() for _ in server.stream(CHAT, body)):
                return

    sender = threading.Thread(target=send_until_seen)
    sender.start()
    try:
        expect(page.locator("#requests .cause").first).to_have_text(re.compile(r"prefill [1-9]\d?%"))
    finally:
        seen.set()
        sender.join()


def test_the_chat_box_and_both_themes(serve, visit):
    server = serve("llama", "-t", 1, "-n", 6, "--temp", 0)
    page = visit(server)
    for turn, question in enumerate(["<i>Hello</i>", "And then?"], 1):
        page.fill("#question", question)
        page.keyboard.press("Enter")
        expect(page.locator("#chat .timings")).to_have_count(turn)
        expect(page.locator("#send")).to_have_text("Send")
    expect(page.locator("#chat .user")).to_have_text(["<i>Hello</i>", "And then?"])
    second, first = server.get("/cache/requests")["requests"]
    assert second["memory_n"] >= first["prompt_n"]
    answer = server.post(CHAT, {"messages": [user("<i>Hello</i>")]})["choices"][0]["message"]["content"]
    assert page.locator("#chat .answer").first.text_content() == answer

    light, dark = "rgb(245, 244, 240)", "rgb(17, 20, 23)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.reload()
    page.get_by_role("button", name="Light").press("Enter")
    expect(page.locator("body")).to_have_css("background-color", light)


def test_it_follows_the_prefix_and_can_be_turned_off(serve, visit, tmp_path):
    class Prefixed(Server):
        def get(self, path):
            return super().get("/llm" + path)

    server = Prefixed([REPRISE, "serve", "-m", tiny("llama"), "-t", "1", "--api-prefix", "/llm"], tmp_path)
    try:
        expect(visit(server, "/llm").locator("#status")).to_have_text("Live")
    finally:
        server.stop()
    with pytest.raises(RefusedError, match="404"):
        serve("llama", "-t", 1, "--no-ui").open("/", None)
