"""`reprise complete`, with the disk tier off so that only --prompt-cache carries anything over."""

import os
import pty
import re
import struct
import subprocess
from dataclasses import dataclass

import pytest
from helpers import REPRISE, any_waste, run, tiny

from tools.conversation import words


@dataclass
class Output:
    text: str
    log: str

    @property
    def work(self):
        return [int(count) for count in re.findall(r"(\d+) computed", self.log)]


@pytest.fixture
def complete(tmp_path):
    def complete(kind, *flags, stdin="", status=0):
        usual = ["-m", tiny(kind), "-c", 8192, "-t", 2, "-n", 12, "--seed", 1, "--cache-disk", 0]
        result = run("complete", *usual, *flags, home=tmp_path, stdin=stdin)
        assert result.returncode == status, result.stderr
        return Output(result.stdout, result.stderr)

    return complete


@pytest.fixture
def file(tmp_path):
    return tmp_path / "prompt.cache"


def test_a_prompt_of_several_batches_is_saved_and_then_matches_exactly(complete, kind, file):
    flags = ["-no-cnv", "-b", 2048, "-p", words(4713, 1), "--prompt-cache", file]
    first, second = complete(kind, *flags), complete(kind, *flags)
    assert f"saved {first.work[0]} tokens" in first.log and first.work[0] >= 4713
    assert "exact match" in second.log
    assert (second.work, second.text) == ([1], first.text)


def test_a_longer_shorter_or_edited_prompt_prints_what_it_would_with_no_file(complete, kind, file):
    saved = words(1000, 1).split()
    complete(kind, "-no-cnv", "-p", " ".join(saved), "--prompt-cache", file)
    content = file.read_bytes()
    for shared, rest in [(1000, ["more"] * 9), (700, []), (300, ["edited", *saved[301:400]])]:
        flags = ["-no-cnv", "-p", " ".join(saved[:shared] + rest)]
        warm = complete(kind, *flags, "--prompt-cache", file, "--prompt-cache-ro")
        assert warm.text == complete(kind, *flags).text
        assert warm.work[0] <= max(1, len(rest)) + any_waste(kind, 1000 - shared)
    assert file.read_bytes() == content


def test_with_all_the_answer_is_saved_and_can_be_continued(complete, kind, file):
    flags = ["-no-cnv", "--temp", 0, "--prompt-cache", file, "--prompt-cache-all"]
    first = complete(kind, *flags, "-p", words(100, 1))
    continued = complete(kind, *flags)
    assert continued.work == [1]
    assert continued.text == complete(kind, "-no-cnv", "--temp", 0, "-p", words(100, 1), "-n", 24).text != first.text


def test_a_file_whose_state_cannot_be_used_is_rebuilt_from_its_tokens(complete, file):
    complete("qwen35", "-no-cnv", "-p", words(200, 1), "--prompt-cache", file, "-ctk", "q8_0")
    expected = complete("qwen35", "-no-cnv", "-p", words(200, 1)).text
    for reason in ["another model, setting", "damaged"]:
        rebuilt = complete("qwen35", "-no-cnv", "--prompt-cache", file)
        assert reason in rebuilt.log and rebuilt.text == expected
        assert complete("qwen35", "-no-cnv", "--prompt-cache", file).work == [1]
        file.write_bytes(file.read_bytes()[:5000])


def test_a_file_of_llama_cpps_is_read_for_its_tokens(complete, file):
    file.write_bytes(struct.pack("<6I", 0x6767736E, 11, 3, 128000, 9906, 1917) + b"state")
    output = complete("llama", "-no-cnv", "--prompt-cache", file)
    assert output.text.startswith("Hello world") and "written by llama.cpp" in output.log


def test_another_kind_of_file_is_refused_and_left_untouched(complete, file):
    file.write_text("My thesis.")
    output = complete("llama", "-no-cnv", "-p", "Hello", "--prompt-cache", file, status=1)
    assert "is not a prompt cache" in output.log
    assert file.read_text() == "My thesis."


def test_a_file_that_cannot_be_written_does_not_cost_the_answer(complete, tmp_path):
    output = complete("llama", "-no-cnv", "-p", "Hello", "--prompt-cache", tmp_path / "missing/file", status=1)
    assert "cannot write" in output.log and len(output.text.split()) > 5


def test_the_prompt_can_come_from_a_file_or_standard_input(complete, tmp_path):
    (tmp_path / "prompt.txt").write_text("Café\nau lait\n", encoding="utf-8-sig")
    expected = complete("llama", "-no-cnv", "-p", "Café\nau lait").text
    assert expected.startswith("Café\nau lait ")
    assert complete("llama", "-no-cnv", "-f", tmp_path / "prompt.txt").text == expected
    assert complete("llama", "-no-cnv", stdin="Café\nau lait\n").text == expected


def test_a_conversation_computes_only_each_new_turn_and_shares_the_disk_tier(complete):
    flags = ["-sys", words(300, 1), "--cache-disk", 64, "--reasoning", "off"]
    first = complete("qwen35", *flags, stdin="Hello\nTwo\\\nlines\n")
    assert len(first.text.splitlines()) == 2
    assert first.work[0] > 300 and first.work[1] < 50
    again = complete("qwen35", *flags, "-p", "Hello", "-st")
    assert again.text.splitlines() == first.text.splitlines()[:1] and again.work[0] < 25


def test_a_long_prefill_shows_a_progress_bar_on_a_terminal(tmp_path):
    (tmp_path / "long.txt").write_text(words(60000, 1))
    ours, terminal = pty.openpty()
    command = [
        REPRISE,
        "complete",
        "-m",
        tiny("llama"),
        "-c",
        "65536",
        "-t",
        "1",
        "-no-cnv",
        "-f",
        tmp_path / "long.txt",
        "--cache-disk",
        "0",
    ]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while not re.search(rb"\r\[[#-]{30}\] \d+/600\d\d tokens", shown):
            shown += os.read(ours, 4096)
        process.terminate()
    os.close(ours)
    assert process.returncode == 130
