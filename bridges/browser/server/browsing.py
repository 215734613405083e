"""One BrowserGym episode at a time."""

import base64
import importlib.util
import io
import re
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from browsergym.core import _get_global_playwright
from browsergym.core.action.highlevel import HighLevelActionSet
from browsergym.core.env import BrowserEnv
from browsergym.core.task import OpenEndedTask
from browsergym.miniwob import ALL_MINIWOB_TASKS
from browsergym.utils.obs import flatten_axtree_to_str
from PIL import Image

_TRACE = Path(tempfile.gettempdir()) / "network.har"
_MINIWOB = {task.subdomain: task for task in ALL_MINIWOB_TASKS}
_ACTIONS = HighLevelActionSet(["bid", "nav", "tab"], multiaction=False, strict=True)
_SCROLL = "() => [scrollY, innerHeight, document.documentElement.scrollHeight].map(Math.round)"
_STATUS = "() => performance.getEntriesByType('navigation')[0]?.responseStatus"
_LOGOUT = re.compile(r"/(sign_out|log_?out)(/|$)")
_OUTAGES = (502, 503, 504)  # a 500 may be the answer to a bad request
_episode = SimpleNamespace(env=None, visible_only=False, screenshots=False, hidden="", logged_out=False, outages=[])


def miniwob_pages() -> list[str]:
    return list(_MINIWOB)


def open_miniwob(page: str, variant: int, browser: dict[str, Any]) -> dict[str, Any]:
    package = importlib.util.find_spec("miniwob")
    assert package
    folder = Path(str(package.origin)).parent / "html" / "miniwob"
    _episode.hidden = f"{folder.as_uri()}/"  # it differs between machines
    untimed = {"episode_max_time": 2**31 - 1}  # or waiting for a rate limit could lose the task
    return _open(variant, _MINIWOB[page], {"base_url": _episode.hidden} | untimed, {}, **browser)


def open_site(urls: list[str], login_state: str | None, browser: dict[str, Any]) -> dict[str, Any]:
    context = {"record_har_path": str(_TRACE), "storage_state": login_state, "accept_downloads": False}
    seen = _open(0, OpenEndedTask, {"start_url": urls[0]}, context, {"width": 1280, "height": 900}, **browser)
    if (status := _episode.env.page.evaluate(_STATUS)) in _OUTAGES:
        _episode.outages.append([urls[0], f"HTTP {status}"])
    _episode.env.context.on("request", _on_request)
    _episode.env.context.on("response", _on_response)
    _episode.env.context.on("requestfailed", _on_request_failed)
    for url in urls[1:]:
        act("new_tab", [])
        seen = act("goto", [url])
    return seen


def cookies(url: str) -> list[dict[str, Any]]:
    return list(_episode.env.context.cookies(url))


def act(name: str, arguments: list[object]) -> dict[str, Any]:
    seen, reward, done, _, _ = _episode.env.step(f"{name}({', '.join(map(repr, arguments))})")
    return _observation(seen) | {"reward": reward, "done": done}


def finish() -> str:
    """The path of the network trace, which is written as the episode closes."""
    if _episode.env:
        _episode.env.close()
    _episode.env = None
    return str(_TRACE)


def _on_request(request: Any) -> None:
    _episode.logged_out |= bool(_LOGOUT.search(urlsplit(request.url).path))


def _on_response(response: Any) -> None:
    if response.status in _OUTAGES and response.request.is_navigation_request():
        _episode.outages.append([response.url, f"HTTP {response.status}"])


def _on_request_failed(request: Any) -> None:
    if request.is_navigation_request() and "ERR_CONNECTION_" in request.failure:
        _episode.outages.append([request.url, request.failure])


def _open(
    seed: int, task: type, arguments: dict[str, Any], context: dict[str, Any], viewport: object = None, **browser: Any
) -> dict[str, Any]:
    finish()
    _share_one_browser(browser["chromium"], tuple(browser["hosts"]))
    _episode.visible_only, _episode.logged_out, _episode.outages = browser["visible_only"], False, []
    _episode.screenshots = browser["screenshots"]
    _episode.env = BrowserEnv(
        task,
        arguments,
        viewport=viewport,
        slow_mo=0,
        pw_context_kwargs=context,
        action_mapping=_ACTIONS.to_python_code,
        pre_observation_delay=browser["settle_seconds"],
    )
    return _observation(_episode.env.reset(seed=seed)[0])


@cache
def _share_one_browser(chromium: str, hosts: tuple[str, ...]) -> None:
    """BrowserGym starts two for each episode, and one of them ignores all settings. Contexts keep episodes apart."""
    launcher = _get_global_playwright().chromium
    reachable = ", ".join(["MAP * ~NOTFOUND", *(f"EXCLUDE {host}" for host in hosts)])
    browser = launcher.launch(
        executable_path=chromium, args=[f"--host-resolver-rules={reachable}", "--no-proxy-server"]
    )
    launcher.launch = lambda **settings: SimpleNamespace(new_context=browser.new_context, close=lambda: None)


def _as_jpeg(pixels: Any) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return base64.b64encode(file.getvalue()).decode()


def _observation(seen: dict[str, Any]) -> dict[str, Any]:
    tree = flatten_axtree_to_str(
        seen["axtree_object"],
        seen["extra_element_properties"],
        filter_visible_only=_episode.visible_only,
        ignored_roles=["LineBreak", "InlineTextBox"],  # the second repeats each text
    )
    top, height, whole = _episode.env.page.evaluate(_SCROLL)
    return {
        "goal": seen["goal"],
        "tree": tree.replace(_episode.hidden, ""),
        "screenshot": _as_jpeg(seen["screenshot"]) if _episode.screenshots else None,
        "tabs": list(seen["open_pages_titles"]),
        "error": seen["last_action_error"].partition("\nCall log")[0][:500],
        "logged_out": _episode.logged_out,
        "outages": _episode.outages,
        "state": {
            "url": seen["url"].removeprefix(_episode.hidden),
            "scrolled": top,
            "window_height": height,
            "page_height": whole,
        },
    }
