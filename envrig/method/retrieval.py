"""Pick the skills for a goal, and for what a user says."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from envrig.core import Skill, Task
from envrig.method.embedding import Embed, Vectors
from envrig.method.rows import Round, SkillRow
from envrig.params import RetrievalParams
from envrig.utils.identity import digest
from envrig.utils.sizes import tokens_in

_MMR_RELEVANCE = 0.5


def bank_of(
    skills: Mapping[str, Skill], embed: Embed, at: Round | None = None, arm: str | None = None
) -> list[SkillRow]:
    """Skills by id, with the vectors that retrieval needs."""
    vectors = embed([skill.when for skill in skills.values()]).tolist() if skills else []
    seed, number = (at.seed, at.number) if at else (None, None)
    return [SkillRow(key, seed, number, arm, skills[key], vector) for key, vector in zip(skills, vectors, strict=True)]


def fits_whole(bank: Iterable[Skill], params: RetrievalParams) -> bool:
    return sum(tokens_in(skill.title + skill.when + skill.content) for skill in bank) <= params.whole_bank_tokens


def skills_by_task(
    bank: Sequence[SkillRow], tasks: Sequence[Task], embed: Embed, params: RetrievalParams
) -> dict[str, dict[str, Skill]]:
    if not (bank and tasks):
        return {}
    found = skills_by_goal(bank, [task.goal for task in tasks], embed, params)
    return {task.id: skills for task, skills in zip(tasks, found, strict=True)}


def skills_by_goal(
    bank: Sequence[SkillRow], goals: Sequence[str], embed: Embed, params: RetrievalParams
) -> list[dict[str, Skill]]:
    if fits_whole((row.skill for row in bank), params):
        params = params.model_copy(update={"top_k": len(bank), "method": "cosine"})
    return retrieve(bank, embed(goals), params)


def random_skills_by_task(
    bank: Sequence[SkillRow], tasks: Sequence[Task], top_k: int, seed: int
) -> dict[str, dict[str, Skill]]:
    """As many skills of each kind as retrieval gives, whatever the goal."""

    def drawn_for(task: Task) -> Iterator[tuple[str, Skill]]:
        taken: Counter[str] = Counter()
        for row in sorted(bank, key=lambda row: digest(seed, task.id, row.skill_id)):
            taken[row.skill.kind] += 1
            if taken[row.skill.kind] <= top_k:
                yield row.skill_id, row.skill

    return {task.id: dict(drawn_for(task)) for task in tasks}


def retrieve(bank: Sequence[SkillRow], goals: Vectors, params: RetrievalParams) -> list[dict[str, Skill]]:
    """For each goal, `top_k` skills of each kind, keyed by id and the nearest first."""
    if not bank:
        return [{} for _ in goals]
    vectors = np.array([row.embedding for row in bank], dtype=np.float32)
    kinds = np.array([row.skill.kind for row in bank])
    members = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    weight = _MMR_RELEVANCE if params.method == "mmr" else 1
    retrieved = []
    # Rounded, so that noise in the last digits cannot reorder skills that tie.
    for relevance in (goals @ vectors.T).round(4):
        picked = [each[at] for each in members for at in _pick(vectors[each], relevance[each], params.top_k, weight)]
        picked.sort(key=lambda at: (-relevance[at], at))
        retrieved.append({bank[at].skill_id: bank[at].skill for at in picked})
    return retrieved


def _pick(vectors: Vectors, relevance: Vectors, count: int, weight: float) -> list[int]:
    """Maximal marginal relevance, which at a weight of 1 is plain cosine."""
    if weight == 1:
        return [int(at) for at in np.argsort(-relevance, kind="stable")[:count]]
    picked: list[int] = []
    for _ in range(min(count, len(vectors))):
        overlap = (vectors @ vectors[picked].T).max(axis=1).round(4) if picked else 0
        scores = weight * relevance - (1 - weight) * overlap
        scores[picked] = -np.inf
        picked.append(int(scores.argmax()))
    return picked


@dataclass(frozen=True)
class ConversationBank:
    """A bank that is too large to give whole, where the goal says little and the user says the rest.

    It goes by spelling, with TF-IDF, since every worker would otherwise have to load the embedding model.
    """

    skills: Mapping[str, Skill]
    top_k: int

    def nearest(self, said: str) -> list[str]:
        """The ids of at most `top_k` skills."""
        vectorizer, vectors = _indexed(tuple(f"{each.title} {each.when}" for each in self.skills.values()))
        relevance, ids = (vectors @ vectorizer.transform([said]).T).toarray().ravel().round(4), list(self.skills)
        return [ids[at] for at in np.argsort(-relevance, kind="stable")[: self.top_k] if relevance[at] > 0]

    def recall(self, given: Collection[str], recalled: list[str]) -> Callable[[str], list[Skill]]:
        """For one episode, which starts with the skills `given`. The ids of further ones are added to `recalled`."""

        def further(said: str) -> list[Skill]:
            recalled.extend(new := [key for key in self.nearest(said) if key not in given and key not in recalled])
            return [self.skills[key] for key in new]

        return further


@lru_cache(maxsize=8)
def _indexed(texts: tuple[str, ...]) -> tuple[Any, Any]:
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    return vectorizer, vectorizer.fit_transform(texts)
