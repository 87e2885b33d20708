"""Images are cached by their content, like text."""

import base64
import random
import socket
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
from helpers import BUILD, CHAT, MARKED

from tools.conversation import message, user, words
from tools.make_projector import make_projector
from tools.server import RefusedError, rpc_server

PROJECTORS = {"qwen35": "qwen3vl_merger", "gemma4": "gemma3", "llama": "gemma3"}


def projector(kind):
    return Path(f"build/models/{PROJECTORS[kind]}.mmproj")


def png(width, height, rows):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")


def picture(seed, width=160, height=112):
    """Files of one size, which differ only in their lower half."""
    top, bottom = random.Random(0), random.Random(seed)
    return png(
        width, height, b"".join(b"\0" + (top if y < height / 2 else bottom).randbytes(3 * width) for y in range(height))
    )


def url(file):
    return "data:image/png;base64," + base64.b64encode(file).decode()


def showing(*parts):
    def part(item):
        if isinstance(item, bytes):
            item = {"url": url(item)}
        return {"type": "text", "text": item} if isinstance(item, str) else {"type": "image_url", "image_url": item}

    return {"role": "user", "content": [part(item) for item in parts]}


def ask(server, *messages, **settings):
    body = MARKED | {"messages": messages, "max_tokens": 4, "chat_template_kwargs": {"enable_thinking": False}}
    reply = server.post(CHAT, body | settings)
    return reply["choices"][0]["logprobs"], reply["timings"]


def encoded(server):
    server.restart()  # which flushes the log
    return server.log.read_text().count("image: encoded")


@pytest.mark.parametrize(
    ("kind", "flags"),
    [*[(kind, ()) for kind in PROJECTORS], ("qwen35", ("--spec-type", "draft-mtp"))],
    ids=[*PROJECTORS, "mtp"],
)
def test_an_image_is_computed_once_even_across_a_restart(serve, kind, flags):
    server = serve(kind, "--mmproj", projector(kind), "-np", 1, *flags)
    first = [message("system", words(200, 1)), showing(picture(1), words(150, 2))]
    second = [*first, message("assistant", "A cat."), showing("And these?", picture(2), picture(3, 64, 208))]
    third = [*second, message("assistant", "Dogs."), user("Thanks.")]
    turns = [ask(server, *first)]
    ask(server, user("Something else"))
    turns.append(ask(server, *second))
    assert encoded(server) == 3
    turns.append(ask(server, *third))
    assert encoded(server) == 3
    for (_, before), (_, after) in pairwise(turns):
        assert after["cache_n"] >= before["cache_n"] + before["prompt_n"] - 16
    assert [ask(server, *chat, cache_prompt=False)[0] for chat in (first, second, third)] == [turn[0] for turn in turns]


@pytest.mark.parametrize(("kind", "image_tokens"), [("qwen35", 70), ("gemma4", 36)])
def test_reuse_stops_before_another_image_and_after_the_same_one(serve, kind, image_tokens):
    server = serve(kind, "--mmproj", projector(kind))
    text = words(100, 1)
    assert len(picture(1)) == len(picture(2)) and picture(1)[:20_000] == picture(2)[:20_000]
    one, whole = ask(server, showing(text, picture(1), "What is it?"))
    other, replaced = ask(server, showing(text, picture(2), "What is it?"))
    warm, requestioned = ask(server, showing(text, picture(1), "Count them."))
    assert one != other
    assert 100 <= replaced["cache_n"] <= whole["prompt_n"] - image_tokens
    assert requestioned["cache_n"] >= replaced["cache_n"] + image_tokens
    assert other == ask(server, showing(text, picture(2), "What is it?"), cache_prompt=False)[0]
    assert warm == ask(server, showing(text, picture(1), "Count them."), cache_prompt=False)[0]


def test_an_image_after_other_text_is_evaluated_but_not_encoded_again(serve):
    server = serve("qwen35", "--mmproj", projector("qwen35"))
    ask(server, showing("Monday", picture(1)))
    warm, timings = ask(server, showing("Tuesday", picture(1)))
    assert timings["prompt_n"] > 70
    ask(server, showing("Tuesday", picture(1)), cache_salt="someone else")
    assert warm == ask(server, showing("Tuesday", picture(1)), cache_prompt=False)[0]
    assert encoded(server) == 3


def test_a_slot_file_keeps_an_image_s_state_or_is_rebuilt_up_to_it(serve, tmp_path):
    def start(*flags):
        return serve("qwen35", "--mmproj", projector("qwen35"), "--slot-save-path", tmp_path, "--cache-disk", 0, *flags)

    chat, file = showing(words(50, 1), picture(1), "Well?"), {"filename": "saved"}
    first, same, other = start(), start(), start("-ctk", "q8_0")
    answer, _ = ask(first, chat, id_slot=0)
    saved = first.post("/slots/0?action=save", file)["n_saved"]
    assert same.post("/slots/0?action=restore", file)["n_restored"] == saved
    warm, timings = ask(same, chat)
    assert (warm, timings["prompt_n"]) == (answer, 1)
    assert 50 < other.post("/slots/0?action=restore", file)["n_restored"] < saved - 70


def test_in_fixed_chunks_the_text_before_an_image_is_reused_exactly(serve):
    with rpc_server(BUILD) as device:
        flags = ["--rpc", device, "-ngl", 99, "--exact", "-ub", 32, "-t", 1, "--no-mmproj-offload"]
        server = serve("qwen35", "--mmproj", projector("qwen35"), "-c", 1024, *flags)
        ask(server, user(words(100, 1) + " and more text than the image would leave" * 4))
        chat = showing(words(100, 1), picture(1), "Well?")
        (first, timings), (again, _), (cold, _) = (
            ask(server, chat, cache_prompt=cached) for cached in (True, True, False)
        )
        assert timings["cache_n"] == 96 and first == again == cold
        server.stop()


def test_batches_and_neighbours_do_not_change_what_is_seen(serve):
    chats = [showing(words(10, seed), picture(seed), "Well?") for seed in range(4)]
    alone = serve("qwen35", "--mmproj", projector("qwen35"), "--cache-disk", 0)
    crowded = serve("qwen35", "--mmproj", projector("qwen35"), "--cache-disk", 0, "-ub", 16)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda chat: ask(crowded, chat, max_tokens=20)[0], chats))
    assert together == [ask(alone, chat, max_tokens=20)[0] for chat in chats]
    assert together == [ask(crowded, chat, max_tokens=20)[0] for chat in chats]


def test_another_projector_shares_only_the_text(serve, tmp_path):
    chat = showing(words(100, 1), picture(1))
    answers = []
    for seed in (1, 2):
        make_projector(tmp_path / "same-name.gguf", "gemma3", seed=seed)
        server = serve("llama", "--mmproj", tmp_path / "same-name.gguf")
        answers.append(ask(server, chat))
        server.stop()
    assert answers[0][0] != answers[1][0]
    assert answers[1][1]["cache_n"] > 100 and answers[1][1]["prompt_n"] > 36


def test_each_dialect_shows_the_model_the_same_image(serve, tmp_path):
    (tmp_path / "cat.png").write_bytes(picture(1))
    server = serve("qwen35", "--mmproj", projector("qwen35"), "--media-path", tmp_path)
    assert server.get("/props")["modalities"]["vision"]
    data = base64.b64encode(picture(1)).decode()
    forms = [
        {"url": url(picture(1))},
        {"url": data},
        {"url": base64.encodebytes(picture(1)).decode()},
        {"url": "file://cat.png"},
    ]
    usages = [server.post(CHAT, {"messages": [showing(form, "Hi")], "max_tokens": 1})["usage"] for form in forms]
    length = usages[0]["prompt_tokens"]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0] + [length - 1] * 3

    parts = [{"type": "input_image", "image_url": url(picture(1))}, {"type": "input_text", "text": "Hi"}]
    reply = server.post("/v1/responses", {"input": [{"role": "user", "content": parts}], "max_output_tokens": 1})
    assert reply["usage"]["input_tokens_details"]["cached_tokens"] == length - 1
    parts = [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        {"type": "text", "text": "Hi"},
    ]
    body = {"messages": [{"role": "user", "content": parts}], "max_tokens": 1}
    assert server.post("/v1/messages", body)["usage"]["cache_read_input_tokens"] == length - 1
    assert server.post("/v1/messages/count_tokens", body)["input_tokens"] == length


def test_a_tool_s_result_can_be_an_image(serve):
    server = serve("qwen35", "--mmproj", projector("qwen35"))
    call = {"type": "tool_use", "id": "1", "name": "look", "input": {}}
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(picture(1)).decode()}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "image", "source": source}]}
    body = {
        "messages": [user("Look."), message("assistant", [call]), user([result])],
        "tools": [{"name": "look", "input_schema": {"type": "object"}}],
        "max_tokens": 1,
    }
    for choice in [{"type": "auto"}, {"type": "tool", "name": "look"}]:
        usage = server.post("/v1/messages", body | {"tool_choice": choice})["usage"]
    assert (usage["input_tokens"], encoded(server)) == (1, 1)


def test_a_prefill_that_is_cancelled_inside_an_image_goes_on_from_before_it(serve):
    server = serve("qwen35", "--mmproj", projector("qwen35"), "-ub", 4, "-np", 1)
    chat = showing(words(20, 1), picture(1, 800, 800), "Well?")
    with closing(server.stream(CHAT, {"messages": [chat], "return_progress": True})) as events:
        next(event for event in events if event.get("prompt_progress", {}).get("processed", 0) > 60)
    warm, timings = ask(server, chat)
    assert timings["cache_n"] > 20
    assert warm == ask(server, chat, cache_prompt=False)[0]


def test_an_image_that_cannot_be_used_is_refused_with_the_reason(serve):
    server = serve("qwen35", "--mmproj", projector("qwen35"), "-c", 1024)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/cat.png"
        for image, complaint in [
            ({"url": link}, "fetches none"),
            ({"url": "file://cat.png"}, "--media-path"),
            ({"url": "data:image/svg+xml,<svg/>"}, "base64"),
            (b"RIFF\0\0\0\0WEBPVP8 ", "image 2: it is not a PNG, JPEG, GIF or BMP"),
            (picture(2)[:30_000], "image 2: it is damaged or cut short"),
            (png(10_000, 10_000, b""), "10000 by 10000 pixels, which is over 64 megapixels"),
            (png(30_000, 2, b""), "at most 200 times"),
            (png(4000, 4000, b""), "exceeds the available context size"),
        ]:
            with pytest.raises(RefusedError) as refusal:
                ask(server, showing(picture(1), image), stream=True)
            assert refusal.value.status == 400 and complaint in refusal.value.body.decode()
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert ask(server, showing(picture(1, 1, 1)))[1]["predicted_n"] == 4


def test_images_need_a_projector_that_fits_the_batch(serve):
    for flags, complaint in [((), "--mmproj"), (("--mmproj", projector("llama"), "-ub", 32), "needs a larger -ub")]:
        with pytest.raises(RefusedError, match=complaint):
            ask(serve("llama", *flags), showing(picture(1)))
