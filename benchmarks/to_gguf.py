"""Writes a SmolLM2 checkpoint in llama.cpp's format, with no need for PyTorch: to_gguf.py FOLDER OUTPUT."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

folder, output = map(Path, sys.argv[1:])
config, tokenizer, chat = (
    json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer", "tokenizer_config")
)
layers, heads, shared_heads = (config[f"num_{it}"] for it in ("hidden_layers", "attention_heads", "key_value_heads"))

writer = gguf.GGUFWriter(output, "llama")
writer.add_block_count(layers)
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads)
writer.add_head_count_kv(shared_heads)
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

numbers = tokenizer["model"]["vocab"]
tokens, special = sorted(numbers, key=numbers.get), {token["content"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokens)
writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(chat["chat_template"])

stored = (folder / "model.safetensors").read_bytes()
start = 8 + int.from_bytes(stored[:8], "little")
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
for name, entry in json.loads(stored[8:start]).items():
    if name == "__metadata__":
        continue
    assert entry["dtype"] == "BF16"
    first, last = entry["data_offsets"]
    halves = np.frombuffer(stored[start + first : start + last], np.uint16)
    weights = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    # The checkpoint rotates the two halves of a head against each other, and llama.cpp its neighbouring rows.
    if count := {"q_proj": heads, "k_proj": shared_heads}.get(name.split(".")[-2]):
        weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
    own_name = names.get_name(name, try_suffixes=[".weight"])
    writer.add_tensor(own_name, weights.astype(np.float16) if weights.ndim > 1 else weights)

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
