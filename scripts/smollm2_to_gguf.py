"""Downloads SmolLM2-360M-Instruct (Apache-2.0, by Hugging Face) and writes it as Q8_0 GGUF."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
REVISION = "a10cc1512eabd3dde888204e902eca88bddb4951"


def fetch(name: str) -> Path:
    return Path(hf_hub_download(MODEL, name, revision=REVISION))


def describe(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    tokenizer = json.loads(fetch("tokenizer.json").read_bytes())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([kinds[number in special] for number in range(len(vocabulary))])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    settings = json.loads(fetch("tokenizer_config.json").read_bytes())
    writer.add_chat_template(settings["chat_template"])


def tensors(config: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    raw = np.memmap(fetch("model.safetensors"), mode="r")
    body = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    index = json.loads(raw[8:body].tobytes())
    index.pop("__metadata__", None)
    rotary = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, entry in sorted(index.items()):
        start, end = (body + offset for offset in entry["data_offsets"])
        # A bfloat16 is the upper half of a float32.
        widened = np.asarray(raw[start:end]).view("<u2").astype(np.uint32) << 16
        values = widened.view(np.float32).reshape(entry["shape"])
        if heads := rotary.get(name.split(".")[-2]):  # llama.cpp interleaves the rotary pairs
            values = values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2)
        yield name, values.reshape(entry["shape"])


def main(target: str) -> None:
    config = json.loads(fetch("config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    describe(writer, config)
    add_tokenizer(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in tensors(config):
        kind = gguf.GGMLQuantizationType["Q8_0" if values.ndim == 2 else "F32"]
        stored_as = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(stored_as, gguf.quants.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
