"""Run in another environment as `python THIS MODULE:LOADER`. Prints what becomes of a text.

The tokenizer is byte-level and labelled LlamaTokenizerFast, as those of DeepSeek's models are.
"""

import json
import pkgutil
import sys
import tempfile
from pathlib import Path

TEXT = "hello world"


def main():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    words = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġw"]
    tokenizer = Tokenizer(models.BPE({word: number for number, word in enumerate(words)}, [("Ġ", "w")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save(f"{folder}/tokenizer.json")
        Path(folder, "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizerFast"}')
        Path(folder, "config.json").write_text('{"model_type": "llama"}')
        loaded = pkgutil.resolve_name(sys.argv[1])(folder)
    read = tokenizer.decode(loaded.encode(TEXT, add_special_tokens=False))
    print(json.dumps({"read": read, "written": loaded.decode(tokenizer.encode(TEXT).ids)}))


if __name__ == "__main__":
    main()
