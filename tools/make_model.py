"""Write a seeded random-weight GGUF with a real architecture, vocabulary and chat template.

Speed, state sizes and token counts depend on a model's shape, not on what it has learnt, so these
files stand in for trained models in cache tests and benchmarks. Their text is nonsense.

    python -m tools.make_model qwen35-0.8b --quantize Q4_K_M -o model.gguf

The vocabularies and templates come from the llama.cpp source tree's models/.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gguf
import numpy as np

from tools.quantize import quantize
from tools.random_gguf import GEMMA_VOCAB, LLAMA_VOCAB, QWEN_VOCAB, Model


def common_keys(layers: int, width: int, hidden: int, heads: int, kv_heads: int) -> dict[str, object]:
    return {
        "block_count": layers, "context_length": 262144, "embedding_length": width,
        "feed_forward_length": hidden, "attention.head_count": heads, "attention.head_count_kv": kv_heads,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }  # fmt: skip


def qwen35(m: Model, layers: int, width: int, hidden: int, heads: int, kv_heads: int, head: int,
           key_heads: int, value_heads: int, state: int, vocab: int = 0, experts: int = 0,
           mtp: int = 0) -> None:  # fmt: skip
    """Hybrid: three Gated DeltaNet layers to each full-attention layer. An MTP head is one more of those."""
    inner, channels = value_heads * state, (2 * key_heads + value_heads) * state
    m.keys(common_keys(layers + mtp, width, hidden, heads, kv_heads) | {
        "attention.key_length": head, "attention.value_length": head, "rope.freq_base": 1e7,
        "rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0], "full_attention_interval": 4,
        "ssm.conv_kernel": 4, "ssm.state_size": state, "ssm.group_count": key_heads,
        "ssm.time_step_rank": value_heads, "ssm.inner_size": inner, "nextn_predict_layers": mtp,
    })  # fmt: skip
    if experts:
        m.keys({"expert_count": experts, "expert_used_count": 8, "expert_feed_forward_length": hidden,
                "expert_shared_feed_forward_length": hidden})  # fmt: skip
    m.vocabulary(QWEN_VOCAB, width, vocab)
    for layer in range(layers + mtp):
        p = f"blk.{layer}."
        m.norms(p, width, "attn_norm", "post_attention_norm")
        if layer >= layers:
            m.matrix(p + "nextn.eh_proj", width, 2 * width)
            m.norms(p, width, "nextn.enorm", "nextn.hnorm")
        if layer % 4 == 3 or layer >= layers:
            m.attention(p, width, 2 * heads * head, kv_heads * head, heads * head)
            m.norms(p, head, "attn_q_norm", "attn_k_norm")
        else:
            m.matrix(p + "attn_qkv", channels, width)
            m.matrix(p + "attn_gate", inner, width)
            m.matrix(p + "ssm_conv1d", channels, 4, dtype=np.float32)
            m.matrix(p + "ssm_alpha", value_heads, width)
            m.matrix(p + "ssm_beta", value_heads, width)
            m.matrix(p + "ssm_out", width, inner)
            m.norms(p, state, "ssm_norm")
            m.fill(p + "ssm_dt.bias", value_heads, 0.0)
            # Decay rates span short and long memory, so a stale state stays visible far downstream.
            m.out.add_tensor(p + "ssm_a", -np.geomspace(1e-3, 0.3, value_heads, dtype=np.float32))
        if experts:
            m.matrix(p + "ffn_gate_inp", experts, width, dtype=np.float32)
            m.matrix(p + "ffn_gate_inp_shexp", width, dtype=np.float32)
            m.feed_forward(p, width, hidden, "_exps", (experts,))
        m.feed_forward(p, width, hidden, "_shexp" if experts else "")


def gemma4(m: Model, layers: int, width: int, hidden: int, heads: int, kv_heads: int, head: int, window: int,
           assists: int = 0) -> None:  # fmt: skip
    """Sliding window: five windowed layers to each global layer. Or the MTP head for a model of width `assists`."""
    windowed = [layer % 6 != 5 and layer < layers - 1 for layer in range(layers)]
    m.keys(common_keys(layers, width, hidden, heads, kv_heads) | {
        "attention.key_length": 2 * head, "attention.value_length": 2 * head, "rope.dimension_count": 2 * head,
        "attention.key_length_swa": head, "attention.value_length_swa": head, "rope.dimension_count_swa": head,
        "rope.freq_base": 1e6, "rope.freq_base_swa": 1e4, "final_logit_softcapping": 30.0,
        "attention.sliding_window": window, "attention.sliding_window_pattern": windowed,
        "attention.shared_kv_layers": 0, "embedding_length_per_layer_input": 0,
    })  # fmt: skip
    m.vocabulary(GEMMA_VOCAB, width, tied=assists > 0)
    if assists:
        m.keys({"embedding_length_out": assists, "nextn_predict_layers": layers})
        m.matrix("nextn.pre_projection", width, 2 * assists, dtype=np.float32)
        m.matrix("nextn.post_projection", assists, width, dtype=np.float32)
    m.fill("rope_freqs.weight", head)
    for layer in range(layers):
        p, size = f"blk.{layer}.", head if windowed[layer] else 2 * head
        m.norms(p, width, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        m.norms(p, size, "attn_q_norm", value=1.4 * size**-0.25)
        if assists:  # it reads the model's keys and values
            m.matrix(p + "attn_q", heads * size, width)
            m.matrix(p + "attn_output", width, heads * size)
            m.norms(p, 1, "layer_output_scale")
        else:
            m.norms(p, size, "attn_k_norm", value=1.4 * size**-0.25)
            m.attention(p, width, heads * size, kv_heads * size, heads * size)
        m.feed_forward(p, width, hidden)


def llama(m: Model, layers: int, width: int, hidden: int, heads: int, kv_heads: int) -> None:
    """Plain transformer."""
    m.keys(common_keys(layers, width, hidden, heads, kv_heads) | {"rope.freq_base": 5e5})
    m.vocabulary(LLAMA_VOCAB, width)
    for layer in range(layers):
        p = f"blk.{layer}."
        m.norms(p, width, "attn_norm", "ffn_norm")
        m.attention(p, width, width, kv_heads * width // heads, width)
        m.feed_forward(p, width, hidden)


def mamba(m: Model, layers: int, width: int, state: int) -> None:
    """Recurrent, with no attention at all."""
    inner, rank = 2 * width, 32
    m.keys(common_keys(layers, width, 0, 0, 0) | {
        "ssm.conv_kernel": 4, "ssm.state_size": state, "ssm.time_step_rank": rank, "ssm.inner_size": inner,
    })  # fmt: skip
    m.vocabulary(QWEN_VOCAB, width)
    for layer in range(layers):
        p = f"blk.{layer}."
        m.norms(p, width, "attn_norm")
        m.matrix(p + "ssm_in", 2 * inner, width)
        m.matrix(p + "ssm_conv1d", inner, 4, dtype=np.float32)
        m.matrix(p + "ssm_x", rank + 2 * state, inner, dtype=np.float32)
        m.matrix(p + "ssm_dt", inner, rank, dtype=np.float32)
        m.matrix(p + "ssm_out", width, inner)
        m.fill(p + "ssm_conv1d.bias", inner, 0.0)
        m.fill(p + "ssm_dt.bias", inner, 0.0)
        m.fill(p + "ssm_d", inner)
        m.out.add_tensor(p + "ssm_a", -np.tile(np.geomspace(1e-3, 0.3, state, dtype=np.float32), (inner, 1)))


def rwkv7(m: Model, layers: int, width: int, head: int) -> None:
    """Recurrent, and each layer also mixes in the token before."""
    rank = 32
    m.keys(common_keys(layers, width, 2 * width, 0, 0) | {
        "attention.layer_norm_epsilon": 1e-5, "wkv.head_size": head, "token_shift_count": 2,
    } | {f"attention.{use}_lora_rank": rank for use in ["decay", "iclr", "value_residual_mix", "gate"]})  # fmt: skip
    m.vocabulary(QWEN_VOCAB, width, tied=False)
    m.norms("", width, "token_embd_norm")
    biases = ["token_embd_norm", "output_norm"]
    for layer in range(layers):
        p = f"blk.{layer}."
        m.norms(p, width, "attn_norm", "attn_norm_2", "time_mix_ln", "time_mix_k_k")
        biases += [p + name for name in ["attn_norm", "attn_norm_2", "time_mix_ln"]]
        m.norms(p, width, "time_mix_a0", "time_mix_v0", "time_mix_k_a", "time_mix_r_k", "channel_mix_lerp_k", value=0.5)
        m.norms(p, width, "time_mix_w0", value=-4.0)  # forgets slowly
        m.out.add_tensor(p + "time_mix_lerp_fused.weight", m.rng.random((6, 1, 1, width), np.float32))
        for letter in "wavg":
            m.matrix(f"{p}time_mix_{letter}1", rank, width)
            m.matrix(f"{p}time_mix_{letter}2", width, rank)
        for name in ["key", "value", "receptance", "output"]:
            m.matrix(f"{p}time_mix_{name}", width, width)
        m.matrix(p + "channel_mix_key", 2 * width, width)
        m.matrix(p + "channel_mix_value", width, 2 * width)
    for name in biases:
        m.fill(f"{name}.bias", width, 0.0)


def bert(m: Model, layers: int, width: int, heads: int) -> None:
    """For embeddings: it attends both ways, and keeps no state."""
    length = 512
    m.keys(
        common_keys(layers, width, width, heads, heads)
        | {"context_length": length, "attention.layer_norm_epsilon": 1e-5}
    )
    m.out.add_causal_attention(False)
    for name, field in gguf.GGUFReader(m.source / "models/ggml-vocab-bert-bge.gguf").fields.items():
        if name.startswith("tokenizer.ggml."):
            m.out.add_key_value(name, field.contents(), *field.types)
        if name == "tokenizer.ggml.tokens":
            m.matrix("token_embd", len(field.data), width)
    m.matrix("position_embd", length, width, dtype=np.float32)
    norms = ["token_embd_norm"]
    for layer in range(layers):
        p = f"blk.{layer}."
        m.attention(p, width, width, width, width)
        m.matrix(p + "ffn_up", width, width)
        m.matrix(p + "ffn_down", width, width)
        norms += [p + "attn_output_norm", p + "layer_output_norm"]
    m.norms("", width, *norms)
    for name in norms:
        m.fill(f"{name}.bias", width, 0.0)


SHAPES: dict[str, tuple[str, Callable[[Model], None]]] = {
    "qwen35-tiny": ("qwen35", partial(qwen35, layers=4, width=256, hidden=256, heads=2, kv_heads=1, head=64,
                                      key_heads=2, value_heads=2, state=64, mtp=1)),
    "qwen35-0.8b": ("qwen35", partial(qwen35, layers=24, width=1024, hidden=3584, heads=8, kv_heads=2, head=256,
                                      key_heads=16, value_heads=16, state=128, vocab=248320)),
    "qwen35-2b": ("qwen35", partial(qwen35, layers=24, width=2048, hidden=6144, heads=8, kv_heads=2, head=256,
                                    key_heads=16, value_heads=16, state=128, vocab=248320)),
    # The recurrent state and the rows of Qwen3.5-27B, between weights that are too thin to be worth timing.
    "qwen35-27b-state": ("qwen35", partial(qwen35, layers=64, width=256, hidden=256, heads=4, kv_heads=4, head=256,
                                           key_heads=16, value_heads=48, state=128)),
    # The first 4 of Qwen3.6-35B-A3B's 40 layers.
    "qwen35-moe-slice": ("qwen35moe", partial(qwen35, layers=4, width=2048, hidden=512, heads=16, kv_heads=2,
                                              head=256, key_heads=16, value_heads=32, state=128, experts=256)),
    "gemma4-tiny": ("gemma4", partial(gemma4, layers=6, width=256, hidden=256, heads=2, kv_heads=1, head=64,
                                      window=128)),
    "gemma4-head-tiny": ("gemma4-assistant", partial(gemma4, layers=2, width=64, hidden=256, heads=2, kv_heads=1,
                                                     head=64, window=128, assists=256)),
    "gemma4-2b": ("gemma4", partial(gemma4, layers=30, width=1536, hidden=6144, heads=8, kv_heads=1, head=256,
                                    window=512)),
    "mamba-tiny": ("mamba", partial(mamba, layers=2, width=256, state=16)),
    "rwkv7-tiny": ("rwkv7", partial(rwkv7, layers=2, width=256, head=64)),
    "bert-tiny": ("bert", partial(bert, layers=2, width=256, heads=8)),
    "llama-tiny": ("llama", partial(llama, layers=2, width=256, hidden=256, heads=4, kv_heads=1)),
    "llama-1b": ("llama", partial(llama, layers=16, width=2048, hidden=8192, heads=32, kv_heads=8)),
}  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--llama-src", type=Path, default=Path(".deps/llama.cpp"))
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--split", type=int, default=0, metavar="TENSORS", help="write files of at most this many")
    form.add_argument("--quantize", metavar="TYPE", help="for llama-quantize; otherwise the model is F16")
    parser.add_argument("--build", type=Path, default=Path("build"), help="where llama-quantize is")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    arch, build = SHAPES[args.shape]
    args.output.parent.mkdir(parents=True, exist_ok=True)
    full = args.output.with_suffix(".f16") if args.quantize else args.output
    model = Model(full, arch, args.llama_src, args.seed, args.split)
    build(model)
    model.save()
    if args.quantize:
        quantize(args.build, full, args.output, args.quantize)
        full.unlink()


if __name__ == "__main__":
    main()
