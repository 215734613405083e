import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_games():
    """The `alfworld` folder under $ENVRIG_TEST_DATA."""
    folder = Path(os.environ.get("ENVRIG_TEST_DATA", "")) / "alfworld"
    if "ENVRIG_TEST_DATA" not in os.environ or not folder.is_dir():
        pytest.skip("needs real games: set ENVRIG_TEST_DATA to a folder that holds alfworld/ (docs/alfworld.md)")
    return folder.resolve()


@pytest.fixture(scope="session")
def older_games(real_games):
    if not (real_games / "older-wording").is_dir():
        pytest.skip("needs games of ALFWorld's earlier release, in alfworld/older-wording/ under ENVRIG_TEST_DATA")
    return real_games / "older-wording"
