"""Counts tokens with a Hugging Face tokenizer, or estimates them. Pure."""

import os
from collections.abc import Callable
from pathlib import Path

from ..config.errors import RunFailed
from ..config.settings import HF_TOKEN_VARIABLE

TOKENIZER_FILE = "tokenizer.json"
BYTES_PER_TOKEN = 4
MOST_LETTERS_PER_TOKEN = 8

CountTokens = Callable[[str], int]


def estimate_tokens(text: str) -> int:
    return token_range(text)[1]


def token_range(text: str) -> tuple[int, int]:
    """Returns the fewest tokens that the text can have, and the likely number. A word is at least one."""
    letters = len(text)
    words = len(text.split()) if letters < 2 or "  " in text else text.count(" ", 1, -1) + 1
    fewest = letters // MOST_LETTERS_PER_TOKEN
    likely = -(-(letters if text.isascii() else len(text.encode(errors="replace"))) // BYTES_PER_TOKEN)
    return words if words > fewest else fewest, words if words > likely else likely  # `max` is slower


def load_tokenizer(name: str) -> CountTokens:
    """Loads a tokenizer.json from its path, its folder or a model id. Special tokens such as BOS are never added."""
    from tokenizers import Tokenizer

    path = Path(name).expanduser()
    try:
        if path.is_dir():
            path /= TOKENIZER_FILE
        elif not path.exists() and not name.startswith(("/", ".", "~")) and path.suffix != ".json":
            path = _download(name)
        encode = Tokenizer.from_file(path).compile().encode
    except Exception as error:  # the Hub's and its HTTP library's errors share no other base
        reason = str(error).strip().split("\n")[0].split("?")[0]
        raise RunFailed(
            f"Cannot load the tokenizer {name}: {reason[:200]}. Give a {TOKENIZER_FILE} or a model that has "
            f"one; a gated model needs {HF_TOKEN_VARIABLE}."
        ) from None
    return lambda text: len(encode(text, add_special_tokens=False, padding=None, truncation=None))


def _download(model: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, TOKENIZER_FILE)  # spares a round trip at every start
    token = os.environ.get(HF_TOKEN_VARIABLE, "").strip() or None
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, TOKENIZER_FILE, token=token))
