"""Read logs without a store, and damage them."""

import json

from envrig.logs.importing.reader import Reader
from envrig.logs.importing.result import ImportResult


def read(*paths):
    """The rows in these files, and the problems."""
    result = ImportResult()
    return [row for row, _ in Reader(result).entries(paths)], result.problems


def nested(depth):
    return [nested(depth - 1)] if depth else []


ODD = [None, True, -1, 10**30, 1e308, float("nan"), "", "\0\ud83d", "{", "9" * 30, [], {}, [None], [{}], nested(190)]


def places_in(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(inner)


def mutated(text, rng):
    """With up to three values dropped, or replaced by something odd or by another of its own."""
    log = json.loads(text)
    places = list(places_in(log))
    others = [json.dumps(holder[key]) for holder, key in places]
    for holder, key in rng.sample(places, rng.randint(1, 3)):
        holder[key] = rng.choice(ODD) if rng.random() < 0.7 else json.loads(rng.choice(others))
        if isinstance(holder, dict) and rng.random() < 0.2:
            del holder[key]
    return json.dumps(log)
