"""The 24 game: combine four numbers into 24."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import combinations_with_replacement, permutations
from operator import add, mul, sub, truediv
from typing import Any, Literal

from envrig import Action, Observation, Task, ToolEnvironment, ToolError, Verdict, tool

TARGET = Fraction(24)
_OPERATIONS = {"add": add, "subtract": sub, "multiply": mul, "divide": truediv}
Numbers = tuple[Fraction, ...]
Move = tuple[str, Fraction, Fraction]


class Toy24(ToolEnvironment):
    """Every solvable hand of four numbers from 1 to 9. Each number is used exactly once."""

    numbers: Numbers

    def tasks(self) -> list[Task]:
        hands = (tuple(map(Fraction, hand)) for hand in combinations_with_replacement(range(1, 10), 4))
        return [self.task("-".join(map(str, hand))) for hand in hands if _solve(hand) is not None]

    def task(self, task_id: str) -> Task:
        parts = task_id.split("-")
        if len(parts) == 4 and all(len(part) == 1 and part in "123456789" for part in parts):
            return Task(task_id, f"Make {TARGET} from {', '.join(parts)}, using each number once.")
        return super().task(task_id)

    def start(self, task: Task, seed: int) -> str:
        self.dealt = self.numbers = tuple(map(Fraction, task.id.split("-")))
        return self._shown()

    @tool
    def combine(self, operation: Literal["add", "subtract", "multiply", "divide"], a: str, b: str) -> Observation:
        """Replace two of the numbers by one. The game ends when only 24 is left.

        Args:
            operation: What to do with a and b, in that order.
            a: One of the numbers, written as it is shown, such as "3" or "8/3".
            b: Another of the numbers.
        """
        shown = {str(number): number for number in self.numbers}
        move = operation, shown.get(a.strip()), shown.get(b.strip())
        if not (after := next((after for each, after in _moves(self.numbers) if each == move), None)):
            raise ToolError(f"You cannot {operation} {a} and {b}. {self._shown()}")
        self.numbers = after
        return Observation(self._shown(), done=self.verdict().success)

    @tool
    def restart(self) -> str:
        """Go back to the four numbers that were dealt."""
        self.numbers = self.dealt
        return self._shown()

    def available(self) -> list[Action]:
        moves = [(name, a, b) for (name, a, b), _ in _moves(self.numbers) if name in ("subtract", "divide") or a <= b]
        return [*map(_action, dict.fromkeys(moves)), *([Action("restart")] if self.numbers != self.dealt else [])]

    def verdict(self) -> Verdict:
        return Verdict.of(self.numbers == (TARGET,))

    def state(self) -> dict[str, Any]:
        """`numbers`: those that are left to combine, as text such as 3 or 8/3."""
        return {"numbers": [str(number) for number in self.numbers]}

    def solution(self) -> list[Action]:
        return [_action(move) for move in _solve(self.dealt) or ()]

    def snapshot(self) -> Numbers:
        return self.numbers

    def restore(self, snapshot: Numbers) -> None:
        self.numbers = snapshot

    def _shown(self) -> str:
        return f"Numbers: {', '.join(map(str, self.numbers))}."


def _action(move: Move) -> Action:
    return Action("combine", {"operation": move[0], "a": str(move[1]), "b": str(move[2])})


def _moves(numbers: Numbers) -> Iterator[tuple[Move, Numbers]]:
    for first, second in permutations(range(len(numbers)), 2):
        a, b = numbers[first], numbers[second]
        rest = [number for at, number in enumerate(numbers) if at not in (first, second)]
        for name, operation in _OPERATIONS.items():
            if b or name != "divide":
                yield (name, a, b), tuple(sorted([*rest, operation(a, b)]))


@cache
def _solve(numbers: Numbers) -> tuple[Move, ...] | None:
    if len(numbers) == 1:
        return () if numbers == (TARGET,) else None
    return next(((move, *rest) for move, after in _moves(numbers) if (rest := _solve(after)) is not None), None)
