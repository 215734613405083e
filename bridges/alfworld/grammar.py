"""Commands and feedback, produced from the grammar that a game carries.

A rule's text mixes literals with `#other rule#`, `{expression}` and `[{item | query}]`. The last lists an item for
each solution of the query. The first rule whose condition has a solution applies.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from pydantic import TypeAdapter

from .game import Bindings, Fact, Facts, Grammar

_BLOCK = re.compile(r'grammar\s*::\s*"""(.*?)"""', re.DOTALL)
_ACTION = re.compile(r'action\s+(\w+)\s*\{\s*template\s*::\s*"([^"]*)"\s*;\s*feedback\s*::\s*"([^"]*)"')
_SYMBOL = re.compile(r"\[\{(?P<item>[^|{}]+)\|(?P<query>[^{}]+)\}\]|\{(?P<expression>[^{}]+)\}|#(?P<rule>[^#]+)#")
_RULE = re.compile(r"#([^#]+)#")
_RULES = TypeAdapter(dict[str, list[dict[str, str]]])
_ATOM = re.compile(r"(\w+)\(([^)]*)\)")
_TERM = re.compile(r"'([^']*)'|(\w+)(?:\.(\w+))?")
_ARTICLES = {"indefinite": "a", "definite": "the"}


def read_grammar(grammar: str, needed: Iterable[str]) -> Grammar:
    """Raises KeyError for one of the `needed` actions, or a rule that is referred to, that the grammar lacks."""
    rules: dict[str, list[dict[str, str]]] = {}
    for block in _BLOCK.findall(grammar):
        rules |= _RULES.validate_json(block)
    actions = {name.lower(): texts for name, *texts in _ACTION.findall(grammar)}
    feedback = {name: actions[name][1] for name in needed}
    for text in ("#intro#", *feedback.values(), *(option["rhs"] for options in rules.values() for option in options)):
        for rule in _RULE.findall(text):
            if rule not in rules:
                raise KeyError(rule)
    return Grammar(rules, {name: actions[name][0] for name in feedback}, feedback)


class TextRenderer:
    """Expands texts against the facts of a running game."""

    def __init__(self, grammar: Grammar, names: dict[str, str], facts: Facts) -> None:
        self._rules = grammar.rules
        self._names = names
        self._facts = facts

    def render(self, text: str, bindings: Bindings) -> str:
        # TextWorld's parser drops the blanks that a text starts with.
        return _SYMBOL.sub(lambda symbol: self._expand(symbol, bindings), text.lstrip())

    def _expand(self, symbol: re.Match[str], bindings: Bindings) -> str:
        if symbol["rule"]:
            return self._apply(symbol["rule"], bindings)
        if symbol["expression"]:
            return self._evaluate(symbol["expression"], bindings)
        items = [self._evaluate(symbol["item"], found) for found in self._solve(symbol["query"], bindings)]
        if len(items) < 2:
            return items[0] if items else self._apply("list_empty", bindings)
        between, before_last = self._apply("list_separator", bindings), self._apply("list_last_separator", bindings)
        return between.join(items[:-1]) + before_last + items[-1]

    def _apply(self, rule: str, bindings: Bindings) -> str:
        for option in self._rules[rule]:
            if next(self._solve(option.get("condition", ""), bindings), None) is not None:
                return self.render(option["rhs"], bindings)
        raise KeyError(rule)

    def _solve(self, query: str, bindings: Bindings) -> Iterator[Bindings]:
        for found in self._facts.solve(_parse_query(query), bindings):
            # TextWorld never binds a new variable to an entity that another variable has.
            if len(set(found.values())) - len(set(bindings.values())) == len(found) - len(bindings):
                yield found

    def _evaluate(self, expression: str, bindings: Bindings) -> str:
        if "#" in expression:
            return self.render(expression.rstrip(), bindings)
        return "".join(
            _ARTICLES.get(field) or self._names[bindings[variable]] if variable else literal
            for literal, variable, field in _parse_expression(expression)
        )


@lru_cache(maxsize=1024)
def _parse_query(query: str) -> tuple[Fact, ...]:
    return tuple(
        (predicate, *("?" + argument.split(":")[0].strip() for argument in arguments.split(",")))
        for predicate, arguments in _ATOM.findall(query)
    )


@lru_cache(maxsize=1024)
def _parse_expression(expression: str) -> tuple[tuple[str, str, str], ...]:
    # Every entity has a name, so the right side of `r.name or r.id` is never needed.
    terms = _TERM.findall(expression.split(" or ")[0])
    return tuple((literal, variable and "?" + variable, field) for literal, variable, field in terms)
