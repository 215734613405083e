"""A task's version covers the data and the images that decide its episodes."""

import json
import shutil
import uuid
from contextlib import suppress

import pytest
from bridge_tasks import EXAMPLE, LOCAL, RECORD
from docker.errors import NotFound

import envrig
from envrig.envs.workspaces.container import Container
from envrig.envs.workspaces.engine import engine
from envrig.envs.workspaces.images import base_images


def version(bridge, **options):
    with envrig.make(bridge, **options) as env:
        return env.tasks()[0].version


@pytest.fixture(scope="module")
def two_images(image, tmp_path_factory):
    (recipe := tmp_path_factory.mktemp("other") / "Dockerfile").write_text(f"FROM {image}\nENV OTHER=yes\n")
    return image, Container.build(recipe.parent, {}, 600)


class Name(str):
    """An image's name, which a test can give to one image and then to another, as a pull would."""

    def give_to(self, image):
        engine().tag(image, *self.split(":"))

    def remove(self):
        with suppress(NotFound):
            engine().remove_image(self)


@pytest.fixture
def name(image, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(engine(), "pull", lambda *given, **more: pytest.fail(f"pulled {given}"))
    yield (new := Name(f"localhost/{uuid.uuid4().hex}:latest"))
    new.remove()


def swebench(folder, name):
    (folder / "toy.jsonl").write_text(json.dumps(RECORD | {"image": name}))
    return {"bridge": "swebench", "data": str(folder / "toy.jsonl")}


def harbor(folder, name):
    task = shutil.copytree(EXAMPLE / "tasks" / "count-errors", folder / "task")
    (task / "environment" / "Dockerfile").write_text(f"FROM {name}\n")
    return {"bridge": "container", "data": str(task)}


def sheets(folder, name):
    if not shutil.which("soffice"):
        pytest.skip("needs LibreOffice")
    (folder / "sum").mkdir()
    record = {"id": 7, "instruction": "Add them.", "spreadsheet_path": "sum", "answer_position": "A3"}
    (folder / "dataset.json").write_text(json.dumps([record]))
    return {"bridge": "spreadsheetbench", "data": str(folder), "image": str(name)}


def sheets_from_a_dockerfile(folder, name):
    (folder / "Dockerfile").write_text(f"FROM {name}\n")
    return sheets(folder, folder)


@pytest.mark.slow
@pytest.mark.parametrize("make", [swebench, harbor, sheets, sheets_from_a_dockerfile])
def test_a_version_changes_with_the_image_and_not_with_its_arrival_or_removal(two_images, name, tmp_path, make):
    options = make(tmp_path, name)
    absent = version(**options)
    name.give_to(two_images[0])
    assert version(**options) == absent
    name.give_to(two_images[1])
    assert (changed := version(**options)) != absent
    name.remove()
    assert version(**options) == changed


def test_two_machines_agree_on_an_image_only_if_both_have_seen_it(image, name, tmp_path, monkeypatch):
    options = swebench(tmp_path, name)

    def on(machine):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        return version(**options)

    assert on("a") != on("b")
    name.give_to(image)
    assert on("c") == on("d")


@pytest.mark.slow
def test_an_image_that_was_played_and_replaced_between_two_listings_is_seen(two_images, name, tmp_path):
    before = version(**(options := swebench(tmp_path, name)))
    name.give_to(two_images[0])
    Container(envrig.WorkspaceSpec(name)).close()
    name.give_to(two_images[1])
    assert version(**options) != before


@pytest.mark.slow
def test_a_dockerfile_is_built_again_on_a_new_base(two_images, name, tmp_path):
    (recipe := tmp_path / "recipe").mkdir()
    (recipe / "Dockerfile").write_text(f"FROM {name}\nENV BUILT=yes\n")
    built = []
    for image in two_images:
        name.give_to(image)
        built.append(Container.build(recipe, {}, 600))
    variables = engine().inspect_image(built[1])["Config"]["Env"]
    for each in set(built):
        engine().remove_image(each, noprune=True)
    assert "OTHER=yes" in variables


def test_many_images_are_not_pulled_to_list_their_tasks(name, tmp_path):
    lines = (json.dumps({"instruction": str(n), "image": f"registry.invalid/task-{n}"}) for n in range(9))
    (tmp_path / "tasks.jsonl").write_text("\n".join(lines))
    assert version("container", data=str(tmp_path / "tasks.jsonl"), test_command="true")


def test_the_bases_of_a_dockerfile_are_found(tmp_path):
    (tmp_path / "Dockerfile").write_text(
        """ARG TAG="3.11"
ARG BASE_IMAGE=unused
# FROM commented
from --platform=$BUILDPLATFORM python:${TAG}-${FLAVOUR:-slim} AS Build
RUN python3 <<'END'
from os import path
END
RUN python3 -c "\\
from sys import argv"
FROM \\
  $BASE_IMAGE
COPY --from=build /a /a
COPY --from=0 /a /a
COPY --from=tools:1 /b /b
RUN --mount=type=bind,from=more:2,target=/c true
FROM scratch
"""
    )
    assert base_images(tmp_path, {"BASE_IMAGE": "given"}) == ["python:3.11-slim", "given", "tools:1", "more:2"]


def test_an_edit_of_a_record_is_seen_in_the_same_process(name, tmp_path):
    before = version(**(options := swebench(tmp_path, name)))
    (tmp_path / "toy.jsonl").write_text(json.dumps(RECORD | {"image": name, "FAIL_TO_PASS": ["test_other"]}))
    assert version(**options) != before


def test_a_document_of_the_same_size_and_a_new_split_each_change_the_version(office_data):
    def listed_under(split):
        for each in ("train", "val", "test"):
            (office_data / "ids" / each).mkdir(parents=True, exist_ok=True)
            (office_data / "ids" / each / "items.json").write_text(json.dumps([{"uid": "Q1"}] * (each == split)))
        return version("officeqa", data=str(office_data), id_split="ids")

    first = listed_under("train")
    (office_data / "treasury_bulletins_parsed" / "old" / "b.txt").write_text("Receipts | 2,603\n")
    assert len({first, listed_under("train"), listed_under("test")}) == 3


def test_a_linked_folder_among_the_tests_reaches_the_grader(tmp_path):
    for each in ("repo", "checks", "shared"):
        (tmp_path / each).mkdir()
    (tmp_path / "checks" / "lib").symlink_to(tmp_path / "shared")
    (tmp_path / "shared" / "check.sh").write_text("true")
    (tmp_path / "tasks.jsonl").write_text('{"id": 1, "instruction": "Do nothing."}')
    options = {"image": str(tmp_path / "repo"), "tests": "checks", "test_command": "sh $TESTS/lib/check.sh"}
    with envrig.make("container", data=str(tmp_path / "tasks.jsonl"), **options, **LOCAL) as env:
        env.reset("1")
        assert env.verdict().success


def test_a_gymnasium_tasks_version_covers_the_source_of_its_rules():
    lake, taxi = (
        version("gymnasium", id=each, success="reward > 0", task_seeds=1) for each in ("FrozenLake-v1", "Taxi-v4")
    )
    assert lake != taxi
