"""Sentence encoders and cross-encoders. model2vec runs static ones; sentence-transformers runs the others."""

import json
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np

from curation.errors import UsageError
from curation.models.embedded import check_embedded_models
from curation.models.spec import Model

_MAX_CHARACTERS_PER_TOKEN = 16
"""An upper bound on the average. Text beyond a model's token limit is truncated before it is tokenized."""
_STATIC_FILES = ("config.json", "tokenizer.json", "model.safetensors")

type Task = Literal["query", "document"] | None


def check_encoder(name: str) -> None:
    """Raise `UsageError` if the `local` extra is missing, or if `name` is neither a directory nor a Hub model."""
    if not find_spec("sentence_transformers"):
        raise UsageError(f"{name} needs the `local` extra. In the checkout, run: uv sync --extra local")
    check_embedded_models([Model.model_construct(model=f"local:{name}")])


def check_sentence_encoder(name: str) -> None:
    """Like `check_encoder`, but a static encoder needs no extra."""
    if not is_static_encoder(name):
        check_encoder(name)


def is_static_encoder(name: str) -> bool:
    """Return whether `name` is a model2vec model. Every transformer's configuration has another `model_type`."""
    return json.loads(_fetch_file(name, "config.json").read_bytes()).get("model_type", "model2vec") == "model2vec"


def load_encoder(name: str) -> Encoder | StaticEncoder:
    return StaticEncoder(name) if is_static_encoder(name) else Encoder(name)


def _fetch_file(name: str, file_name: str) -> Path:
    if (path := Path(name).expanduser() / file_name).is_file():
        return path
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, file_name))
    except Exception as error:  # The Hub's client raises its own errors, its HTTP library's and the system's.
        raise UsageError(
            f"Cannot get {file_name} of the encoder {name} ({type(error).__name__}). An encoder is a directory or a "
            "model on the Hugging Face Hub. Check its spelling and the network; a gated model needs HF_TOKEN."
        ) from None


class StaticEncoder:
    """Averages one stored vector for each token, on a CPU and without torch."""

    def __init__(self, name: str, max_tokens: int = 512) -> None:
        from model2vec import StaticModel

        paths = [_fetch_file(name, file_name) for file_name in _STATIC_FILES]
        self._model = StaticModel.from_pretrained(paths[0].parent)
        self._max_tokens = max_tokens
        self.width: int = self._model.dim

    def encode(self, texts: Sequence[str], task: Task = None) -> np.ndarray:
        """Return a unit vector for each text, or zeros if it has no known token. `task` has no effect."""
        vectors = self._model.encode(texts, normalize=True, max_length=self._max_tokens)
        return vectors.astype(np.float32, copy=False).reshape(-1, self.width)


class _EncoderModel:
    def __init__(self, model_class: Any, name: str, max_tokens: int) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._model = model_class(name, model_kwargs={"dtype": "float32"}, use_kernels=False)
        self._model.max_seq_length = min(max_tokens, self._model.max_seq_length)
        self._lock = threading.Lock()  # A Hugging Face tokenizer is not thread-safe.
        self._options = {"batch_size": 256 if self._model.device.type == "cuda" else 32, "show_progress_bar": False}

    def _truncate_texts(self, texts: Sequence[str]) -> list[str]:
        max_length = self._model.max_seq_length * _MAX_CHARACTERS_PER_TOKEN
        return [text[:max_length] for text in texts]


class Encoder(_EncoderModel):
    """A transformer encoder, such as sentence-transformers/all-MiniLM-L6-v2. On a GPU it runs in half precision."""

    def __init__(self, name: str, max_tokens: int = 256) -> None:
        from sentence_transformers import SentenceTransformer, util

        if not util.load_file_path(name, "1_Pooling/config.json"):  # The library would add untrained mean pooling.
            raise UsageError(f"{name} is not a sentence encoder: it has no 1_Pooling/config.json. Name one that has.")
        super().__init__(SentenceTransformer, name, max_tokens)
        if self._model.device.type == "cuda":
            self._model.half()
        self.width: int = self._model.get_embedding_dimension()

    def encode(self, texts: Sequence[str], task: Task = None) -> np.ndarray:
        """Return a unit vector for each text. `task` selects the model's prompt for asymmetric search."""
        encode = getattr(self._model, f"encode_{task}" if task else "encode")
        with self._lock:
            vectors = encode(self._truncate_texts(texts), normalize_embeddings=True, **self._options)
        return vectors.astype(np.float32, copy=False).reshape(-1, self.width)


class Classifier(_EncoderModel):
    """A cross-encoder that classifies pairs of texts, such as a reranker or an entailment model."""

    def __init__(self, name: str, max_tokens: int = 512) -> None:
        from sentence_transformers import CrossEncoder

        super().__init__(CrossEncoder, name, max_tokens)
        self.labels: list[str] = [label.lower() for _, label in sorted(self._model.config.id2label.items())]

    def classify(self, first_texts: Sequence[str], second_texts: Sequence[str]) -> np.ndarray:
        """Return a row for each pair, with the probability of each of `labels`."""
        import torch

        pairs = list(zip(self._truncate_texts(first_texts), self._truncate_texts(second_texts), strict=True))
        activation = torch.nn.Sigmoid() if len(self.labels) == 1 else torch.nn.Softmax(-1)
        with self._lock:
            return self._model.predict(pairs, activation_fn=activation, **self._options).reshape(-1, len(self.labels))
