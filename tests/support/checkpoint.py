"""A small, whole model folder with code of its own. Its modules leave a file named `ran` if they run."""

import json

SHARDS = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")


def _safetensors(tensor):
    entries = {
        "__metadata__": {"format": "pt"},
        tensor: {"dtype": "F16", "shape": [8], "data_offsets": [0, 16]},
    }
    header = json.dumps(entries).encode()
    return len(header).to_bytes(8, "little") + header + bytes(16)


def write_checkpoint(folder):
    folder.mkdir()
    documents = {
        "config.json": {"vocab_size": 3, "auto_map": {"AutoModel": "modeling_demo.Model"}},
        "generation_config.json": {"eos_token_id": [0, 2]},
        "tokenizer_config.json": {
            "eos_token": {"content": "<|endoftext|>"},
            "auto_map": {"AutoTokenizer": ["tokenization_demo.Tokenizer", None]},
        },
        "tokenizer.json": {
            "added_tokens": [{"id": 0, "content": "<|endoftext|>"}, {"id": 2, "content": "<|im_end|>"}]
        },
        "model.safetensors.index.json": {
            "weight_map": {f"layer.{n}": shard for n, shard in enumerate(SHARDS)}
        },
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    for number, shard in enumerate(SHARDS):
        (folder / shard).write_bytes(_safetensors(f"layer.{number}"))
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}<|im_end|>")
    trap = f"open({str(folder / 'ran')!r}, 'w')\n"
    (folder / "modeling_demo.py").write_text(f"{trap}from .layers import Block\n")
    (folder / "layers.py").write_text(trap)
    (folder / "tokenization_demo.py").write_text(trap)
    return folder
