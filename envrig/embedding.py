"""Texts as unit vectors."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envrig.errors import EnvrigError

Vectors = NDArray[np.float32]
Embed = Callable[[Sequence[str]], Vectors]


class Embedder:
    """A sentence-transformers model, loaded on first use because that takes seconds."""

    def __init__(self, model: str) -> None:
        self._name = model

    def __call__(self, texts: Sequence[str]) -> Vectors:
        # A vector's last digits depend on its batch, so batches must not depend on the order of the texts.
        distinct = sorted(set(texts))
        vectors = self._model.encode(distinct, normalize_embeddings=True, show_progress_bar=False)
        row = {text: position for position, text in enumerate(distinct)}
        return np.asarray(vectors, dtype=np.float32)[[row[text] for text in texts]]

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging

        logging.disable_progress_bar()  # type: ignore[no-untyped-call]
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
