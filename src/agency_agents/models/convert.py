"""SmolLM2 from safetensors to an 8-bit GGUF, with numpy instead of torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray


def check_family(config_file: Path) -> None:
    """Raises ValueError for any but SmolLM2: another's tokeniser would be silently wrong."""
    config = json.loads(config_file.read_bytes())
    if (config.get("model_type"), config.get("vocab_size")) != ("llama", 49152):
        raise ValueError("only SmolLM2 can be converted here; name a .gguf file")


def convert(folder: Path, target: Path) -> None:
    config, tokenizer, chat = (
        json.loads((folder / name).read_bytes()) for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    writer = gguf.GGUFWriter(target, "llama")
    _describe(writer, config)
    _add_vocabulary(writer, config, tokenizer, chat["chat_template"])
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in _tensors(folder / "model.safetensors"):
        if ".q_proj." in name:
            weights = _interleave(weights, config["num_attention_heads"])
        elif ".k_proj." in name:
            weights = _interleave(weights, config["num_key_value_heads"])
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim > 1 else gguf.GGMLQuantizationType.F32
        renamed = str(gguf_names.get_name(name, try_suffixes=(".weight",)))
        writer.add_tensor(renamed, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    for add, key in (
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add(config[key])


def _add_vocabulary(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any], template: str) -> None:
    by_id = {id: token for token, id in tokenizer["model"]["vocab"].items()}
    types = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        if added["special"]:
            types[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[id] for id in range(len(by_id))])
    writer.add_token_types(types)
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([" ".join(pair) if isinstance(pair, list) else pair for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def _tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """A safetensors file is a header's length, a JSON header, and then the data."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
        for name, entry in header.items():
            if name == "__metadata__":
                continue
            if entry["dtype"] != "BF16":
                raise ValueError(f"tensor {name} is {entry['dtype']}, and only BF16 is converted")
            begin, end = entry["data_offsets"]
            file.seek(data_start + begin)
            upper_halves = np.frombuffer(file.read(end - begin), "<u2").astype(np.uint32)
            yield name, np.left_shift(upper_halves, 16).view(np.float32).reshape(entry["shape"])


def _interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates each head's two halves against each other; llama.cpp, adjacent rows."""
    rows = np.arange(len(weights)).reshape(heads, 2, -1).transpose(0, 2, 1)
    return weights[rows.ravel()]
