"""Next-token logits for many growing sequences, in which no token is read twice."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

Tokens = tuple[int, ...]


class KvCache:
    """A row for each distinct sequence. Rows grow side by side, and the mask hides padding and what was rewritten.

    Sliding windows and recurrent layers would count what is hidden, so such a model reads each new prompt whole.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._clear()
        self._allows_gaps = all(type(layer) is DynamicLayer for layer in self._cache.layers)

    def next_logits(self, sequences: Mapping[int, Tokens], waiting: Collection[int] = ()) -> dict[int, torch.Tensor]:
        """By the keys of `sequences`. The rows of the `waiting` keys are kept for later, and all others dropped."""
        if self._must_start_over(sequences):
            self._clear()
            if self._allows_gaps and (shared := _shared_start(list(sequences.values()))[:-1]):
                self._extend({0: shared}, ())
                self._row_of.clear()
        return self._extend(sequences, waiting if self._allows_gaps else ())

    def _must_start_over(self, sequences: Mapping[int, Tokens]) -> bool:
        if not self._allows_gaps:
            return any(tokens[:-1] != self._rows[self._row_of.get(key, 0)] for key, tokens in sequences.items())
        return not 0 < self._mask.shape[1] < 2 * max(map(len, (*sequences.values(), *self._rows)))

    def _clear(self) -> None:
        self._cache = DynamicCache(config=self._model.config)
        self._mask = torch.zeros((1, 0), dtype=torch.long, device=self._model.device)
        self._rows: list[Tokens] = [()]
        self._row_of: dict[int, int] = {}

    def _extend(self, asked: Mapping[int, Tokens], waiting: Collection[int]) -> dict[int, torch.Tensor]:
        sequences = {key: self._rows[self._row_of[key]] for key in waiting if key in self._row_of} | dict(asked)
        parents = {tokens: self._row_of.get(key, 0) for key, tokens in sequences.items()}
        wanted = set(asked.values())  # their last token has to be read, since its output is what is wanted
        kept = [
            len(_shared_start([tokens[:-1] if tokens in wanted else tokens, self._rows[parent]]))
            for tokens, parent in parents.items()
        ]
        rows, device = torch.tensor(list(parents.values()), device=self._model.device), self._model.device
        if self._mask.shape[1] and list(parents.values()) != list(range(len(self._rows))):
            self._cache.reorder_cache(rows)
        old = self._mask[rows] * (self._mask[rows].cumsum(1) <= torch.tensor(kept, device=device)[:, None])
        new = [tokens[count:] for tokens, count in zip(parents, kept, strict=True)]
        width = max(map(len, new))
        padded = torch.tensor([(-1,) * (width - len(tokens)) + tokens for tokens in new], device=device)
        self._mask, self._rows = torch.cat([old, (padded >= 0).long()], dim=1), list(parents)
        row_of = {tokens: row for row, tokens in enumerate(parents)}
        self._row_of = {key: row_of[tokens] for key, tokens in sequences.items()}
        logits = self._model(
            input_ids=padded.clamp(min=0),
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1)[:, -width:] - 1).clamp(min=0),
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        ).logits[:, -1]
        return {key: logits[self._row_of[key]] for key in asked}


def _shared_start(sequences: Sequence[Tokens]) -> Tokens:
    first, last = min(sequences), max(sequences)
    if last[: len(first)] == first:  # the usual case, and quick
        return first
    return first[: next(at for at, token in enumerate(first) if token != last[at])]
