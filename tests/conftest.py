import os
import pickle
import shutil
from pathlib import Path

import pytest
from experiments import ROOT, SMALL, VARIABLES, call, init
from filelock import FileLock
from hypothesis import settings
from small_experiment import SmallExperiment

from envrig.bridges.browser import sidecar
from envrig.runner.journal import Journal
from envrig.utils.logging import log_to_stderr

# What the tests export is not recorded in the home of whoever runs them.
os.environ["XDG_STATE_HOME"] = VARIABLES["XDG_STATE_HOME"] = str(ROOT / ".pytest_cache" / "state")

log_to_stderr()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="Run the slow tests at full size, and those marked full.")


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("only in `make test-full`")


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(scope="session")
def real_data():
    """Gives a folder under $ENVRIG_TEST_DATA, or skips the test."""

    def folder(name):
        path = Path(os.environ.get("ENVRIG_TEST_DATA", "")) / name
        if "ENVRIG_TEST_DATA" not in os.environ or not path.is_dir():
            pytest.skip(f"needs real data: set ENVRIG_TEST_DATA to a folder that holds {name}/ (docs/contributing.md)")
        return path.resolve()

    return folder


@pytest.fixture(scope="session")
def image():
    if "ENVRIG_TEST_IMAGE" not in os.environ:
        pytest.skip("needs a container engine, and ENVRIG_TEST_IMAGE: an image with Python 3.11, openpyxl and git")
    return os.environ["ENVRIG_TEST_IMAGE"]


@pytest.fixture(scope="session")
def libreoffice():
    if not shutil.which("soffice"):
        pytest.skip("needs LibreOffice")


@pytest.fixture(scope="session")
def browser():
    if not sidecar.is_installed():
        pytest.skip("needs Chromium, and `envrig setup webarena`")


@pytest.fixture(scope="session")
def real_games(real_data):
    return real_data("alfworld")


@pytest.fixture(scope="session")
def older_games(real_games):
    if not (real_games / "older-wording").is_dir():
        pytest.skip("needs games of ALFWorld's earlier release, in alfworld/older-wording/ under ENVRIG_TEST_DATA")
    return real_games / "older-wording"


@pytest.fixture(scope="session")
def first_run(tmp_path_factory):
    """A small finished experiment, and the output of its run. Tests that change it take a copy."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own  # one of the test processes runs it for all
    folder, output = shared / "my experiment", shared / "first-run.pickle"
    with FileLock(shared / "first-run.lock"):
        if not output.exists():
            init(folder)
            output.write_bytes(pickle.dumps(call(folder, "envrig", "run", *SMALL)))
    return shutil.copytree(folder, tmp_path_factory.mktemp("first") / folder.name), pickle.loads(output.read_bytes())


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal.sqlite")


@pytest.fixture
def experiment(first_run, tmp_path):
    return shutil.copytree(first_run[0], tmp_path / "copied experiment")


@pytest.fixture
def small(tmp_path, monkeypatch):
    yield (made := SmallExperiment(tmp_path / "small", monkeypatch))
    made.forget_modules()


@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
