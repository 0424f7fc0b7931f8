"""A user's serve.py: downloads a small model, writes it in llama.cpp's format once, and becomes llama.cpp's server."""

import json
import os
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file


def convert(folder, file):
    config, words = (json.loads((folder / name).read_text()) for name in ("config.json", "vocab.json"))
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(words, key=words.get))
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(folder / "model.safetensors").items():
        tensor = stored.astype("float16" if stored.ndim > 1 else "float32")
        # llama.cpp rotates neighbouring rows, where transformers rotates the two halves of a head.
        if count := heads.get(name.split(".")[-2]):
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if not Path("model.gguf").exists():
        convert(
            Path(snapshot_download(os.environ["MODEL"], allow_patterns=["*.json", "*.txt", "*.safetensors"])), "new"
        )
        Path("new").rename("model.gguf")
    options = f"--model model.gguf --host 0.0.0.0 --port {os.environ['PORT']} --ctx-size 256 --threads 1"
    os.execvp("llama-server", ["llama-server", *options.split()])
