import shutil

import pytest
from helpers import Client, wait_until

from tools.conversation import message, user, words
from tools.server import RefusedError

CHAT = [message("system", words(400, "system")), user(words(300, 1))]


@pytest.fixture
def start(serve, tmp_path):
    (tmp_path / "slots").mkdir()
    flags = ["--slot-save-path", tmp_path / "slots", "--cache-disk", 0]
    return lambda kind, *more: Client(
        serve(kind, *flags, *more), id_slot=0, chat_template_kwargs={"enable_thinking": False}
    )


def act(client, action, name="saved", slot=0):
    return client.server.post(f"/slots/{slot}?action={action}", {"filename": name})


def refusal(client, action, name="saved", slot=0):
    with pytest.raises(RefusedError) as caught:
        act(client, action, name, slot)
    return caught.value.status, caught.value.body.decode()


def test_a_restored_slot_works_as_on_a_server_that_never_stopped(start, kind, tmp_path):
    running = start(kind)
    answer = running.ask_and_pause(CHAT, max_tokens=20).answer
    saved = act(running, "save")
    assert saved["n_written"] == (tmp_path / "slots/saved").stat().st_size
    restarted = start(kind)
    assert act(restarted, "restore")["n_restored"] == saved["n_saved"] > 700
    for chat in [CHAT, [*CHAT, answer, user("Next.")], [CHAT[0], user(CHAT[1]["content"][:-200])]]:
        assert restarted.ask(chat).work == running.ask(chat).work < 100
    restarted.assert_equal_to_cold()


def test_a_damaged_file_is_an_error_and_does_no_harm(start, kind, tmp_path):
    client = start(kind)
    client.ask(CHAT)
    act(client, "save")
    content = (tmp_path / "slots/saved").read_bytes()
    middle = len(content) // 2
    client.server.restart()
    for damaged in [content[:middle], content[:middle] + bytes([content[middle] ^ 4]) + content[middle + 1 :]]:
        (tmp_path / "slots/saved").write_bytes(damaged)
        status, body = refusal(client, "restore")
        assert status == 400 and "damaged" in body
    client.ask(CHAT)
    client.assert_equal_to_cold()


def test_what_cannot_be_done_is_said_and_the_warm_state_is_kept(start, tmp_path):
    client = start("qwen35")
    assert "empty" in refusal(client, "save")[1]
    client.ask(CHAT)
    (tmp_path / "slots/notes").write_text("Not a slot.")
    (tmp_path / "slots/link").symlink_to(tmp_path / "outside")
    assert "no slot file named missing" in refusal(client, "restore", "missing")[1]
    assert "not a slot file" in refusal(client, "restore", "notes")[1]
    assert "no slot 9" in refusal(client, "save", slot=9)[1]
    for name in ["../outside", str(tmp_path / "outside"), "link", "..", "", "a/b", "a\0b"]:
        assert refusal(client, "save", name)[0] == 400
    assert not (tmp_path / "outside").exists()
    shutil.rmtree(tmp_path / "slots")
    assert "cannot write" in refusal(client, "save")[1]
    assert client.ask(CHAT).work == 1


def test_a_file_from_other_settings_is_rebuilt_from_its_tokens(start):
    first = start("qwen35")
    first.ask(CHAT)
    act(first, "save")
    other = start("qwen35", "--rope-freq-base", 1000)
    assert "another model, setting" in act(other, "restore")["rebuilding"]
    wait_until(lambda: "idle: " in other.server.log.read_text())
    assert other.ask(CHAT).work == 1
    other.assert_equal_to_cold()


def test_erasing_forgets_what_only_that_slot_had_on_disk_too(start):
    client = start("qwen35", "--cache-disk", 64)
    other = [CHAT[0], user("Another chat.")]
    client.ask(other, id_slot=1)
    client.ask_and_pause(CHAT)
    assert act(client, "erase")["n_erased"] > 700
    client.server.restart()
    assert client.ask(other).reply["timings"]["cache_disk_n"] > 400
    assert client.ask(CHAT).work > 300
