"""Seeded damage to the files and texts that people write: each is read, or refused with a message."""

import json
import random
from contextlib import suppress

import pytest
from experiments import ROOT

from envrig import Action, EnvrigError, Wrapper
from envrig.experiment.reviews import load_reviews
from envrig.method.gate.promotions import Promotions
from envrig.params.file import load_params, set_params
from envrig.results.banks import read_bank

FORMATS = ROOT / "tests" / "formats" / "1"
SPLINTERS = [
    *(bytes([byte]) for byte in b"\"'{}[]:,-#&*!|>%@`\\\n\t\r \x00\xff?"),
    *(b"null", b"true", b"-1", b"1e999", b".nan", b"9" * 5000, b"[" * 600, b'{"a":' * 600, b"\\ud800", b"---\n"),
    *(
        b"!!python/object:os.system",
        b"&a [*a]",
        b"<<: ",
        b"2026-13-45",
        b"? [a]: ",
        b"!!binary x",
        b"0o8",
        b"[]",
        b"{}",
    ),
    "\u201c\u00a0\ufeff\u2028".encode(),
]


def damaged(sample, count):
    rng = random.Random(sample)
    # Most of a file may be comments, so half of the damage goes where a value starts.
    values = [at + 2 for at in range(len(sample)) if sample[at : at + 2] == b": "] or [0]
    for _ in range(count):
        text = sample
        for _ in range(rng.randint(1, 2)):
            at = rng.choice([rng.choice(values), rng.randrange(len(sample))])
            text = text[:at] + rng.choice(SPLINTERS) + text[at + rng.choice([0, 0, 1, 3, 30]) :]
        yield text


CASES = {
    "params.yaml": (ROOT / "envrig" / "experiment" / "template" / "params.yaml", load_params),
    "wrapper.json": (FORMATS / "wrapper.json", Wrapper.load),
    "reviews.json": (FORMATS / "reviews.json", load_reviews),
    "decisions.json": (FORMATS / "promotions" / "decisions.json", lambda file: Promotions(file.parent)),
    "SKILL.md": (min(FORMATS.glob("bank/*/SKILL.md")), lambda file: read_bank(file.parents[1])),
}


@pytest.mark.parametrize("name", CASES)
def test_a_damaged_file_is_read_or_refused_by_name(name, tmp_path):
    sample, read = CASES[name]
    file, refused = tmp_path / "one" / name, 0
    file.parent.mkdir()
    for text in damaged(sample.read_bytes(), 150):
        file.write_bytes(text)
        try:
            read(file)
        except EnvrigError as error:
            refused += 1
            assert any(place in str(error) for place in (name, "bridge", "llm.", "dask.")), text
    assert 0 < refused < 150


def test_a_damaged_setting_is_taken_or_leaves_the_file_alone(tmp_path):
    file, before = tmp_path / "params.yaml", b"env: {bridge: toy24}\n"
    for text in damaged(b"gate.unsafe={kicks: a.py, b: [1]}", 60):
        file.write_bytes(before)
        try:
            set_params(file, [text.decode(errors="surrogateescape")])
        except EnvrigError:
            assert file.read_bytes() == before
        else:
            assert load_params(file).env.bridge == "toy24"


def test_a_damaged_call_parses_to_plain_data_or_to_nothing():
    for text in damaged(b'refund(order=7, items=[{"id": "a"}], note="late")', 1000):
        with suppress(UnicodeDecodeError):
            if action := Action.parse(text.decode()):
                assert json.loads(json.dumps(action.args, allow_nan=False)) == action.args
