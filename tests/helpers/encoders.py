"""A tiny static encoder, so that tests of embedding steps download nothing."""

import re
import zlib

import numpy as np


def write_static_encoder(directory, texts, width=64):
    """Write a model2vec model with a random vector for each lowercased word of `texts`, and return its path."""
    from model2vec import StaticModel
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

    words = ["[UNK]", *sorted({word for text in texts for word in re.findall(r"\w+", text.lower())})]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    vectors = [np.random.default_rng(zlib.crc32(word.encode())).standard_normal(width, np.float32) for word in words]
    StaticModel(np.stack(vectors), tokenizer, {"model_type": "model2vec"}).save_pretrained(directory)
    return str(directory)
