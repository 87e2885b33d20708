"""Get a small trained chat model from Hugging Face, once, and print its path.

With no name, that is Qwen3.5-2B, or SmolLM2-1.7B where the hub does not serve the first. SmolLM2 is converted here,
since llama.cpp's converter needs PyTorch. Both are under the Apache 2.0 licence.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt
import safetensors
from huggingface_hub import hf_hub_download

from tools.quantize import quantize

QWEN = ("unsloth/Qwen3.5-2B-GGUF", "Qwen3.5-2B-Q4_K_M.gguf")
CONVERTED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reprise" / "models"


class HubError(Exception):
    """The hub cannot be reached, or does not serve the model."""


def download(repository: str, name: str) -> Path:
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # The client's errors have no common base.
        raise HubError(f"cannot get {name} from {repository}: {error}") from error


def read_json(repository: str, name: str) -> Any:
    return json.loads(download(repository, name).read_text(encoding="utf-8"))


def add_vocabulary(out: gguf.GGUFWriter, repository: str, config: dict[str, Any]) -> None:
    tokenizer = read_json(repository, "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(sorted(ids, key=ids.get))
    out.add_token_types([gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(ids))])
    out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(read_json(repository, "tokenizer_config.json")["chat_template"])


def interleave_rotary(weights: npt.NDArray[np.float32], head_size: int) -> npt.NDArray[np.float32]:
    """Transformers rotates a head's two halves against each other; llama.cpp rotates neighbours."""
    return weights.reshape(-1, 2, head_size // 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def convert(repository: str, target: Path) -> None:
    config = read_json(repository, "config.json")
    tensors = safetensors.deserialize(download(repository, "model.safetensors").read_bytes())  # type: ignore[no-untyped-call]
    draft = target.with_suffix(".partial")
    out = gguf.GGUFWriter(draft, "llama")
    out.add_name(repository)
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    add_vocabulary(out, repository, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    while tensors:
        name, tensor = tensors.pop()
        bits = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16  # BF16 is the top half of a float
        weights = bits.view(np.float32).reshape(tensor["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = interleave_rotary(weights, config["hidden_size"] // config["num_attention_heads"])
        renamed = names[name.removesuffix(".weight")] + ".weight"
        out.add_tensor(renamed, weights.astype(np.float16) if weights.ndim == 2 else weights)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    draft.replace(target)


def smollm(size: str, kind: str, build: Path) -> Path:
    name = f"SmolLM2-{size}-Instruct"
    full, wanted = CONVERTED / f"{name}-F16.gguf", CONVERTED / f"{name}-{kind}.gguf"
    if not wanted.exists():
        print(f"Getting {name} and converting it to {wanted}", file=sys.stderr)
        CONVERTED.mkdir(parents=True, exist_ok=True)
        had_full = full.exists()
        if not had_full:
            convert(f"HuggingFaceTB/{name}", full)
        if wanted != full:
            quantize(build, full, wanted, kind)
            if not had_full:
                full.unlink()
    return wanted


def default_model(build: Path) -> Path:
    try:
        return download(*QWEN)
    except HubError:
        print(f"{QWEN[0]} is not available; using SmolLM2 instead.", file=sys.stderr)
        return smollm("1.7B", "Q4_K_M", build)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smollm", choices=["135M", "360M", "1.7B"], help="get this size of SmolLM2")
    parser.add_argument("--type", default="Q4_K_M", help="with --smollm: F16, or a type for llama-quantize")
    parser.add_argument("--build", type=Path, default=Path("build"))
    args = parser.parse_args()
    try:
        print(smollm(args.smollm, args.type, args.build) if args.smollm else default_model(args.build))
    except HubError as error:
        raise SystemExit(f"{error}\nTo use a model that you have: make run ARGS='-m FILE.gguf'") from None


if __name__ == "__main__":
    main()
