"""State computed with one adapter, at one scale, is never used with another."""

from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest

from tools.conversation import words

WIDTH = 256
BODY = {"prompt": words(80, 1), "n_predict": 6, "n_probs": 3, "temperature": 0}


def write(path, arch, seed, shapes, **keys):
    out, rng = gguf.GGUFWriter(path, arch), np.random.default_rng(seed)
    for name, value in keys.items():
        out.add_string(name.replace("_", "."), value)
    for name, shape in shapes.items():
        out.add_tensor(name, rng.standard_normal(shape, np.float32) / 8)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return path


def lora(path, kind, seed):
    shapes = {"blk.0.ffn_down.weight.lora_a": (8, WIDTH), "blk.0.ffn_down.weight.lora_b": (WIDTH, 8)}
    return write(path, kind, seed, shapes, general_type="adapter", adapter_type="lora")


def ask(server, *scales, **settings):
    chosen = [{"id": number, "scale": scale} for number, scale in enumerate(scales)]
    reply = server.post("/completion", BODY | {"lora": chosen} | settings)
    return reply["completion_probabilities"], reply["timings"]["cache_n"]


@pytest.mark.parametrize("kind", ["qwen35", "gemma4", "llama"])
def test_each_choice_of_adapters_has_its_own_state(serve, tmp_path, kind):
    server = serve(kind, "-c", 1024, "--lora", f"{lora(tmp_path / 'a', kind, 1)},{lora(tmp_path / 'b', kind, 2)}")
    choices = [(1, 0), (0, 1), (0.5, 0), (0, 0), (1, 1)]
    answers, reused = zip(*(ask(server, *scales) for scales in choices), strict=True)
    assert set(reused) == {0}
    assert len(set(map(str, answers))) == len(choices)
    warm = 79 if kind == "qwen35" else 80  # the others start with a token of their own
    assert (ask(server, 1, 0), ask(server)) == ((answers[0], warm), (answers[-1], warm))
    with ThreadPoolExecutor(4) as clients:
        assert tuple(clients.map(lambda scales: ask(server, *scales, cache_prompt=False)[0], choices)) == answers

    server.post("/lora-adapters", [{"id": 1, "scale": 1}])
    assert [adapter["scale"] for adapter in server.get("/lora-adapters")] == [0, 1]
    assert ask(server) == (answers[1], warm)


@pytest.mark.parametrize("flag", ["--lora", "--control-vector"])
def test_a_file_replaced_under_the_same_name_answers_after_a_restart(serve, tmp_path, flag):
    def make(seed):
        path = tmp_path / "adapter.gguf"
        return (
            lora(path, "qwen35", seed)
            if flag == "--lora"
            else write(path, "controlvector", seed, {"direction.1": (WIDTH,)})
        )

    server = serve("qwen35", "-c", 1024, flag, make(1))
    first, _ = ask(server)
    server.restart()
    assert ask(server) == (first, 79)
    server.stop()
    make(2)
    server.start()
    second, reused = ask(server)
    assert (second != first, reused) == (True, 0)
