"""`reprise verify`, on one architecture for each kind of memory (or all: ARCHITECTURES=all), and on a remote device."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BUILD, run, tiny

from tools.conversation import words
from tools.server import rpc_server

FOLDER = Path("build/models/architectures")
ONE_OF_EACH = [
    "qwen3moe-moe",
    "gpt-oss-moe",
    "mamba2-dense",
    "nemotron_h-dense",
    "lfm2-dense",
    "deepseek32-moe",
    "deepseek41-moe",
    "qwen4exp-moe",
    "minimax-m3-moe",
    "grok-moe",
    "gpt2-dense",
    "plamo2-dense",
]
NOT_CAUSAL = {"dream-dense", "llada-dense", "llada-moe-moe", "rnd1-moe"}
EVERY = sorted({path.stem for path in FOLDER.glob("*.gguf")} - NOT_CAUSAL)


def verify(home, model, *flags):
    """For each check, whether it was exact and how many tokens it reused."""
    result = run("verify", "-m", model, "-t", 2, "-c", 1024, "-ub", 64, *flags, home=home)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
    rows = re.findall(r"^(.{28}) (exact|differ).*?(\d+) of \d+$", result.stdout, re.MULTILINE)
    assert len(rows) == 8
    return {name.strip(): (logits == "exact", int(reused)) for name, logits, reused in rows}


def assert_exact_and_reused(checks):
    assert all(exact for exact, _ in checks.values())
    assert all(
        checks[name][1] > 0 for name in ["a branch near the end", "a branch behind the window", "a restore from disk"]
    )


@pytest.mark.parametrize("name", EVERY if os.environ.get("ARCHITECTURES") == "all" else ONE_OF_EACH)
def test_an_architecture_is_exact_and_reuses(tmp_path, name):
    assert_exact_and_reused(verify(tmp_path, FOLDER / f"{name}.gguf"))


def test_rwkv_is_exact_and_reuses(tmp_path):
    assert_exact_and_reused(verify(tmp_path, tiny("rwkv7")))


@pytest.mark.parametrize(
    "flags",
    [
        "-ctk q8_0 -ctv q8_0",
        "-ctk q4_0 -ctv q4_0",
        "--rope-scaling yarn --rope-scale 4",
        "--swa-full",
        "-fa off --no-kv-unified",
    ],
)
@pytest.mark.parametrize("kind", ["qwen35", "gemma4"])
def test_cache_types_and_settings_are_exact(tmp_path, kind, flags):
    assert_exact_and_reused(verify(tmp_path, tiny(kind), *flags.split()))


def test_a_split_model_is_exact_and_known_by_all_of_its_files(serve, tmp_path):
    command = [sys.executable, "-m", "tools.make_model", "qwen35-tiny", "--split", "30", "-o", tmp_path / "split.gguf"]
    subprocess.run(command, check=True)
    first, *_, last = sorted(tmp_path.glob("split-*.gguf"))
    assert_exact_and_reused(verify(tmp_path, first))

    server = serve(None, model=first)
    reused = []
    for changed in [False, False, True]:
        server.stop()
        if changed:
            last.write_bytes(last.read_bytes()[:-1000] + bytes(1000))
        server.start()
        reused.append(server.post("/completion", {"prompt": words(100, 1), "n_predict": 1})["timings"]["cache_n"])
    assert reused == [0, 99, 0]


@pytest.fixture
def device():
    with rpc_server(BUILD) as address:
        yield ["--rpc", address, "-ngl", "99", "-t", "1"]


def test_a_device_is_exact_when_asked_to_be(tmp_path, device, kind):
    assert_exact_and_reused(verify(tmp_path, tiny(kind), *device, "--exact"))


def test_by_default_a_device_rounds_but_gets_its_state_back_byte_for_byte(device, serve, tmp_path, kind):
    assert not all(exact for exact, _ in verify(tmp_path, tiny(kind), *device).values())
    server = serve(kind, *device, "-c", 2048, "-np", 1)
    assert server.get("/props")["exact"] is False
    body = {"prompt": words(100, 1), "n_predict": 8, "n_probs": 3, "temperature": 0}
    server.post("/completion", body)
    replies = []
    for interruption in [
        lambda: server.post("/completion", {"prompt": "Take the slot.", "n_predict": 1}),
        server.restart,
    ]:
        interruption()
        replies.append(server.post("/completion", body))
    assert replies[0]["timings"]["cache_n"] == replies[1]["timings"]["cache_disk_n"] >= 99
    assert replies[0]["completion_probabilities"] == replies[1]["completion_probabilities"]
