"""Texts as unit vectors."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envrig.runner.journal import Journal
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import data_digest, digest

Vectors = NDArray[np.float32]
Embed = Callable[[Sequence[str]], Vectors]


class Embedder:
    """A sentence-transformers model. Loading it takes seconds, so vectors are kept, and it loads only for new texts."""

    def __init__(self, model: str, cache: Path) -> None:
        self._name = model
        self._cache = cache

    def __call__(self, texts: Sequence[str]) -> Vectors:
        with closing(Journal(self._cache)) as kept:
            keys = {text: digest(self._version, text) for text in texts}
            # One text at a time, since a vector's last digits depend on the rest of its batch.
            new = [text for text, key in keys.items() if key not in kept]
            if new:
                made = self._model.encode(new, batch_size=1, normalize_embeddings=True, show_progress_bar=False)
                kept.put_all((keys[text], json.dumps(vector.tolist())) for text, vector in zip(new, made, strict=True))
            vectors = {text: json.loads(str(kept.get(key))) for text, key in keys.items()}
        return np.array([vectors[text] for text in texts], dtype=np.float32)

    @cached_property
    def _version(self) -> str:
        return data_digest(Path(self._name)) if Path(self._name).is_dir() else self._name

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging

        logging.disable_progress_bar()
        try:
            # A model that is on disk must load with no network, and stay the model that earlier stages used.
            return SentenceTransformer(self._name, device="cpu", local_files_only=True)
        except Exception:
            try:
                return SentenceTransformer(self._name, device="cpu")
            except Exception as error:
                raise EnvrigError(
                    f"cannot load the embedding model '{self._name}': {str(error).splitlines()[0]} It is downloaded "
                    "from huggingface.co once; without a network, set embedding.model to a folder that holds it."
                ) from error
