"""Write a seeded random-weight image projector (--mmproj) for the tiny models of tools.make_model.

Qwen3-VL's gives each image as many tokens as its size needs, which share positions under M-RoPE. Gemma 3's always
gives 36, which attend to each other.
"""

import argparse
from pathlib import Path

import numpy as np

from tools.random_gguf import Model

WIDTH, PATCH, SIZE = 64, 8, 96


def linear(m: Model, name: str, rows: int, columns: int) -> None:
    m.matrix(name, rows, columns)
    m.fill(f"{name}.bias", rows, 0.0)


def make_projector(path: Path, kind: str, model_width: int = 256, seed: int = 1) -> None:
    m = Model(path, "clip", Path(), seed)
    m.out.add_bool("clip.has_vision_encoder", True)
    m.out.add_string("clip.projector_type", kind)
    m.keys({f"vision.{name}": value for name, value in {
        "embedding_length": WIDTH, "feed_forward_length": 2 * WIDTH, "block_count": 1, "projection_dim": model_width,
        "attention.head_count": 2, "attention.layer_norm_epsilon": 1e-6, "image_size": SIZE, "patch_size": PATCH,
        "image_mean": [0.5] * 3, "image_std": [0.5] * 3, "projector.scale_factor": 2,
    }.items()})  # fmt: skip
    m.matrix("v.patch_embd", WIDTH, 3, PATCH, PATCH)
    m.fill("v.patch_embd.bias", WIDTH, 0.0)
    m.matrix("v.position_embd", (SIZE // PATCH) ** 2, WIDTH, dtype=np.float32)
    m.norms("v.blk.0.", WIDTH, "ln1", "ln2")
    linear(m, "v.blk.0.attn_qkv", 3 * WIDTH, WIDTH)
    linear(m, "v.blk.0.attn_out", WIDTH, WIDTH)
    linear(m, "v.blk.0.ffn_up", 2 * WIDTH, WIDTH)
    linear(m, "v.blk.0.ffn_down", WIDTH, 2 * WIDTH)
    if kind == "gemma3":
        m.norms("mm.", WIDTH, "soft_emb_norm")
        m.matrix("mm.input_projection", WIDTH, model_width)
    else:
        m.out.add_tensor("v.patch_embd.weight.1", m.noise(WIDTH, 3, PATCH, PATCH).astype(np.float16))
        linear(m, "mm.0", 4 * WIDTH, 4 * WIDTH)
        linear(m, "mm.2", model_width, 4 * WIDTH)
    m.save()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["qwen3vl_merger", "gemma3"])
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    make_projector(args.output, args.kind)


if __name__ == "__main__":
    main()
