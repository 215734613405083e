"""Pulling and removing images, through the real client, against a stand-in for the engine's API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import docker
import pytest

from envrig import EnvrigError
from envrig.envs.workspaces import engine
from envrig.utils.errors import UnavailableError

FAULTS = {
    "limited": (500, {"message": "toomanyrequests: You have reached your pull rate limit."}),
    "large": (200, {"error": "write /layer: no space left on device"}),
    "untagged": (404, {"message": "manifest unknown"}),
}


@pytest.fixture
def images(monkeypatch, tmp_path):
    here = {"mine"}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self, status, body):
            data = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))

        def do_GET(self):
            name = self.path.split("/")[3]
            self.answer(*(200, {"Id": name}) if name in here else (404, {"message": f"No such image: {name}"}))

        def do_POST(self):
            asked = dict(parse_qsl(urlsplit(self.path).query))
            if (name := asked["fromImage"]) == "x86" and "platform" not in asked:
                return self.answer(500, {"message": "no matching manifest for linux/arm64/v8"})
            if name not in FAULTS:
                here.add(name)
            return self.answer(*FAULTS.get(name, (200, {"status": "Done"})))

        def do_DELETE(self):
            here.remove(urlsplit(self.path).path.split("/")[3])
            self.answer(200, [])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with docker.APIClient(f"tcp://127.0.0.1:{server.server_port}", version="1.41") as api:
            api.trust_env = False
            monkeypatch.setattr(engine, "engine", lambda: api)
            monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
            yield here
        server.shutdown()


@pytest.mark.parametrize(("image", "said"), [("limited", "pull rate limit"), ("large", "no space left")])
def test_a_failed_pull_is_no_fault_of_the_task(images, image, said):
    with pytest.raises(UnavailableError, match=said):
        engine.image_id(image)


def test_a_tag_that_does_not_exist_is_the_tasks_fault_and_another_platform_is_none(images):
    with pytest.raises(EnvrigError, match="registry has no image") as raised:
        engine.image_id("untagged")
    assert not isinstance(raised.value, UnavailableError)
    assert engine.image_id("x86") == "x86"


def test_only_images_that_envrig_pulled_make_room_and_the_last_used_stay(images):
    for name in ("mine", "a", "b", "a", "c"):
        engine.image_id(name, max_images=2)
    assert images == {"mine", "a", "c"}
    engine.image_id("d")
    assert images == {"mine", "a", "c", "d"}
