"""A GGUF of seeded random weights under construction, and the vocabularies that it can be given."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt

QWEN_VOCAB = ("ggml-vocab-qwen35.gguf", "Qwen3.5-4B.jinja")
GEMMA_VOCAB = ("ggml-vocab-gemma-4.gguf", "google-gemma-4-31B-it.jinja")
LLAMA_VOCAB = ("ggml-vocab-llama-bpe.gguf", "meta-llama-Llama-3.1-8B-Instruct.jinja")
QWEN_MARKERS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]
QWEN_MARKERS += ["<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>"]
END_OF_TURN = ["<|im_end|>", "<turn|>", "<|eot_id|>"]


class Model:
    """Tensor shapes are given as (rows, columns)."""

    def __init__(self, path: Path, arch: str, source: Path, seed: int, split: int = 0) -> None:
        self.out = gguf.GGUFWriter(path, arch, split_max_tensors=split)
        self.arch, self.source = arch, source
        self.rng = np.random.default_rng(seed)

    def keys(self, values: dict[str, object]) -> None:
        adders: dict[type, Callable[[str, Any], None]] = {
            int: self.out.add_uint32, float: self.out.add_float32, list: self.out.add_array,
        }  # fmt: skip
        for name, value in values.items():
            adders[type(value)](f"{self.arch}.{name}", value)

    def noise(self, *shape: int) -> npt.NDArray[np.float32]:
        return self.rng.standard_normal(shape, dtype=np.float32) / np.float32(np.sqrt(shape[-1]))

    def matrix(self, name: str, *shape: int, dtype: type = np.float16) -> None:
        self.out.add_tensor(f"{name}.weight", self.noise(*shape).astype(dtype))

    def fill(self, name: str, size: int, value: float = 1.0) -> None:
        self.out.add_tensor(name, np.full(size, value, np.float32))

    def norms(self, prefix: str, size: int, *names: str, value: float = 1.0) -> None:
        for name in names:
            self.fill(f"{prefix}{name}.weight", size, value)

    def feed_forward(
        self, prefix: str, width: int, hidden: int, suffix: str = "", experts: tuple[int, ...] = ()
    ) -> None:
        self.matrix(f"{prefix}ffn_gate{suffix}", *experts, hidden, width)
        self.matrix(f"{prefix}ffn_up{suffix}", *experts, hidden, width)
        self.matrix(f"{prefix}ffn_down{suffix}", *experts, width, hidden)

    def attention(self, prefix: str, width: int, query: int, key: int, result: int) -> None:
        self.matrix(f"{prefix}attn_q", query, width)
        self.matrix(f"{prefix}attn_k", key, width)
        self.matrix(f"{prefix}attn_v", key, width)
        self.matrix(f"{prefix}attn_output", width, result)

    def vocabulary(self, files: tuple[str, str], width: int, pad_to: int = 0, tied: bool = True) -> None:
        """Copy a real tokenizer. Only plain words get likely logits, so replies are valid text."""
        fields = gguf.GGUFReader(self.source / "models" / files[0]).fields
        values = {k: f.contents() for k, f in fields.items() if k.startswith("tokenizer.ggml.")}
        tokens, kinds = values["tokenizer.ggml.tokens"], values["tokenizer.ggml.token_type"]
        if files == QWEN_VOCAB:
            for offset, marker in enumerate((m for m in QWEN_MARKERS if m not in tokens), start=1):
                tokens[-offset], kinds[-offset] = marker, int(gguf.TokenType.USER_DEFINED)
        for index in range(len(tokens), pad_to):
            tokens.append(f"[PAD{index}]")
            kinds.append(int(gguf.TokenType.UNUSED))
        values["tokenizer.ggml.eos_token_id"] = next(tokens.index(t) for t in END_OF_TURN if t in tokens)
        for name, value in values.items():
            if isinstance(value, list):
                self.out.add_array(name, value)
            else:
                self.out.add_key_value(name, value, fields[name].types[0])
        self.out.add_chat_template((self.source / "models/templates" / files[1]).read_text(encoding="utf-8"))

        is_word = np.array([t[0] in "Ġ▁" and t[1:].isascii() and t[1:].isalpha() for t in tokens])
        gain = np.where(is_word, 1.0, 0.05).astype(np.float32)[:, None]
        for name in ["token_embd"] if tied else ["token_embd", "output"]:
            self.out.add_tensor(f"{name}.weight", (self.noise(len(tokens), width) * gain).astype(np.float16))
        self.fill("output_norm.weight", width)

    def save(self) -> None:
        self.out.write_header_to_file()
        self.out.write_kv_data_to_file()
        self.out.write_tensors_to_file()
        self.out.close()
