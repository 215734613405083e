"""TRL's GRPOTrainer, for rollouts that are several sequences each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import Trainer
from trl import GRPOTrainer
from trl.trainer.utils import pad

from envrig.method.train.sampling import Sample

_CPU_TOKENS, _GPU_TOKENS = 512, 8192  # in one pass; on a CPU, padding costs more than a larger batch saves


class SampleTrainer(GRPOTrainer):  # type: ignore[misc]
    """TRL gives the advantages and the loss. This only decides which sequences go through the model.

    Each batch is used once and there is no KL term, so the gradient is linear in the advantages. Equal sequences
    therefore go through once, and those without an advantage not at all.

    Attributes:
        samples: Those of each rollout of this process, which `rollout_func` has to set.
    """

    samples: Sequence[Sequence[Sample]] = ()

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        advantages = self._generate_and_score_completions(inputs)["advantages"].tolist()
        weights: defaultdict[Sample, float] = defaultdict(float)
        for samples, advantage in zip(self.samples, advantages, strict=True):
            for sample in samples:
                weights[sample] += advantage
        device = self.accelerator.device
        useful = [sample for sample, weight in weights.items() if abs(weight) > 1e-6]
        max_tokens = _CPU_TOKENS if device.type == "cpu" else _GPU_TOKENS
        # TRL gathers a figure for each sequence, so several processes need passes of one size.
        passes = list(_passes(useful, max_tokens if self.accelerator.num_processes == 1 else 0))
        choices = sum(len(sample.chosen) for samples in self.samples for sample in samples)
        counts = self.accelerator.gather(torch.tensor([[len(passes), choices]], device=device))
        # All processes have to make as many passes, since each one averages their gradients.
        passes += [[Sample((0, 0), ((1, (0,)),))]] * (int(counts[:, 0].max()) - len(passes))
        loss = torch.zeros((), device=device)
        for samples in passes:
            batch = _tensors(samples) | {"advantages": torch.tensor([weights[sample] for sample in samples])}
            loss += Trainer.training_step(self, model, batch | {"num_items_in_batch": counts[:, 1].sum()})
        return loss

    def _prepare_inputs(self, batch: Any) -> Any:
        return Trainer._prepare_inputs(self, batch)


def _passes(samples: Sequence[Sample], max_tokens: int) -> Iterator[list[Sample]]:
    """Of similar lengths."""
    batch: list[Sample] = []
    for sample in sorted(samples, key=lambda sample: (sample.is_constrained, len(sample.tokens))):
        is_full = (len(batch) + 1) * len(sample.tokens) > max_tokens
        if batch and (is_full or batch[0].is_constrained != sample.is_constrained):
            yield batch
            batch = []
        batch.append(sample)
    if batch:
        yield batch


def _tensors(samples: Sequence[Sample]) -> dict[str, torch.Tensor]:
    """Only the model's own choices enter the loss, each against the tokens that it could have taken."""
    start = min(sample.chosen[0][0] for sample in samples)
    ids = pad([torch.tensor(sample.tokens) for sample in samples])
    present = pad([torch.ones(len(sample.tokens), dtype=torch.long) for sample in samples])
    own = torch.zeros_like(ids)
    allowed = torch.full((*ids.shape, max(1, *(len(each) for sample in samples for _, each in sample.chosen))), -1)
    allowed[..., 0] = ids
    for row, sample in enumerate(samples):
        for at, tokens in sample.chosen:
            own[row, at], allowed[row, at, : len(tokens)] = 1, torch.tensor(tokens)
    return {
        "prompt_ids": ids[:, :start],
        "prompt_mask": present[:, :start],
        "completion_ids": ids[:, start:],
        "completion_mask": present[:, start:],
        "tool_mask": own[:, start:],
    } | ({"sampling_mask": allowed[:, start:]} if samples[0].is_constrained else {})
