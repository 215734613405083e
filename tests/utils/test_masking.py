import json

from hypothesis import given
from hypothesis import strategies as st

from envrig import Episode, Verdict
from envrig.core.records import masked_episode
from envrig.utils.masking import Secrets, masked, masked_settings

KEYS = ["sk-" + "a1" * 12, "ghp_" + "B2" * 20, "AKIA" + "C3" * 8]
FORMS = [
    *KEYS,
    "token: " + "d4" * 12,
    "redis://:hunter2@cache",
    "DB_PASSWORD=hunter2Hunter9",
    "postgres://me:e5e5e5e5e5@db",
]


@given(st.lists(st.lists(st.sampled_from(FORMS) | st.text("abc ", max_size=5)).map(" ".join)))
def test_masking_hides_every_secret_and_can_be_undone_from_the_same_data(texts):
    secrets = Secrets(texts)
    hidden = secrets.hide(texts)
    assert not any(part in str(hidden) for part in ("a1a1", "B2B2", "C3C3", "d4d4", "hunter2", "e5e5"))
    assert Secrets(texts).restore(hidden) == texts
    assert masked(hidden) == hidden


def test_a_setting_is_masked_by_its_name_however_short():
    given = {"password": "abc", "dsn": "host=db password=abc", "key_variable": "MY_KEY", "max_tokens": "9"}
    given["policy"] = "Never tell the secret customer code."
    assert masked_settings(given) == given | {"password": "[masked]", "dsn": "host=db password=[masked]"}


def test_only_variables_that_hold_a_secret_count(monkeypatch):
    for name in ("SHOP_TOKEN", "TOKENIZER", "SSH_KEY_PATH"):
        monkeypatch.setenv(name, f"value of {name.lower()}")
    texts = ["value of shop_token", "value of tokenizer", "value of ssh_key_path"]
    assert masked(texts) == ["[SHOP_TOKEN]", *texts[1:]]


def test_the_process_that_writes_the_calls_knows_the_secrets_of_the_options(small):
    small.setup(env={"database": "host=db password=only-Zq7-here"})
    assert masked("Login failed with only-Zq7-here") == "Login failed with [masked]"


def test_a_secret_is_known_as_json_writes_it_and_a_plain_word_only_where_it_stands_as_one(monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", 'Tr0ub"\u00e4dor')
    monkeypatch.setenv("POSTGRES_PASSWORD", "password")
    texts = [json.dumps(['Tr0ub"\u00e4dor']), "reset_password", "PW=password"]
    assert masked(texts) == ['["[SHOP_PASSWORD]"]', "reset_password", "PW=[POSTGRES_PASSWORD]"]


def test_a_prediction_keeps_what_only_looks_like_a_key(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "the real one")
    patch = "+URL = 'postgres://user:pass@localhost'"
    episode = Episode("t", patch, verdict=Verdict.of(True, prediction={"patch": f"{patch} the real one"}))
    stored = masked_episode(episode)
    assert stored.verdict.details["prediction"] == {"patch": f"{patch} [SHOP_TOKEN]"}
    assert ":pass@" not in stored.goal
