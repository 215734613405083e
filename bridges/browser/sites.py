"""The user's WebArena sites: whether they are up, whether a login still holds, and how they are reset."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

import httpx2

from envrig import EnvrigError
from envrig.utils.errors import require_plain_address, suggest
from envrig.utils.masking import masked

NAMES = ("gitlab", "map", "reddit", "shopping", "shopping_admin", "wikipedia")
_PING_SECONDS = 20
# For each site that has accounts, a page that a visitor without one is not shown.
_PRIVATE_PAGES = {"gitlab": "/-/profile", "reddit": "/submit", "shopping": "/wishlist/", "shopping_admin": ""}
_LOGIN_PAGE = re.compile(r"/(sign_in|login)(/|$)")
_ADMIN_LOGIN_FORM = 'name="login[password]"'  # Magento's admin shows it in place of the page
_LOGIN_SECONDS, _MAX_REDIRECTS = 60, 4
Cookies = list[dict[str, Any]]


class Sites:
    def __init__(self, given: Mapping[str, str]) -> None:
        if not given:
            raise EnvrigError(f"set env.sites.NAME to the address of each site that you run: {', '.join(NAMES)}.")
        if unknown := [name for name in given if name not in NAMES]:
            raise EnvrigError(f"env.sites: there is no site '{unknown[0]}'. {suggest(unknown[0], NAMES)}")
        self.urls = {
            name: require_plain_address(url, f"env.sites.{name}", "http://HOST:PORT").rstrip("/")
            for name, url in given.items()
        }

    @property
    def hosts(self) -> list[str]:
        return sorted({str(urlsplit(url).hostname) for url in self.urls.values()})

    def expand_urls(self, text: str) -> str:
        for name, url in self.urls.items():
            text = text.replace(f"__{name.upper()}__", url)
        return text

    def has(self, url: str) -> bool:
        origins = ("{}://{}".format(*urlsplit(each)[:2]) for each in self.urls.values())
        return any(url == origin or url.startswith(f"{origin}/") for origin in origins)

    def require_up(self, names: Collection[str]) -> None:
        with ThreadPoolExecutor() as pool:
            down = list(filter(None, pool.map(self._ping, sorted(names))))
        if down:
            raise EnvrigError(f"these sites do not answer: {'; '.join(down)}. Start them, or drop them from env.sites.")

    def reset(self, command: str, names: Collection[str]) -> None:
        variables = {**os.environ, "SITES": " ".join(sorted(names))}
        done = subprocess.run(command, shell=True, env=variables, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise EnvrigError(masked(f"env.reset_command ended with {done.returncode}: {done.stderr[-500:]}"))
        self.require_up(names)

    def _ping(self, name: str) -> str | None:
        """What is wrong with a site, or None if it is up."""
        try:
            status = httpx2.get(self.urls[name], timeout=_PING_SECONDS, trust_env=False).status_code
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            return f"{name} at {self.urls[name]} ({type(error).__name__})"
        return f"{name} at {self.urls[name]} (HTTP {status})" if status >= 500 else None


@dataclass(frozen=True)
class Login:
    """The cookies that the browser had for a site when the episode began.

    They are checked outside the browser, whose trace is graded.
    """

    site: str
    page: str
    cookies: Cookies = field(repr=False)

    @classmethod
    def of(cls, site: str, url: str, cookies_for: Callable[[str], Cookies]) -> Self | None:
        if site not in _PRIVATE_PAGES:
            return None
        page = url + _PRIVATE_PAGES[site]
        return cls(site, page, cookies_for(page))

    def is_lost(self) -> bool:
        response = self._get(self.page)
        for _ in range(_MAX_REDIRECTS):
            if not response.next_request:
                break
            target = urlsplit(str(response.next_request.url))
            if _LOGIN_PAGE.search(target.path):
                return True
            if target[:2] != urlsplit(self.page)[:2]:
                break  # the cookies go to no other server
            response = self._get(target.geturl())
        return response.status_code == 401 or (self.site == "shopping_admin" and _ADMIN_LOGIN_FORM in response.text)

    def _get(self, url: str) -> httpx2.Response:
        valid = (each for each in self.cookies if not 0 <= each["expires"] < time.time())
        header = "; ".join(f"{each['name']}={each['value']}" for each in valid)
        try:
            return httpx2.get(url, headers={b"Cookie": header.encode()}, timeout=_LOGIN_SECONDS, trust_env=False)
        except httpx2.HTTPError as error:
            raise EnvrigError(f"{self.site} does not answer at {url} ({type(error).__name__}).") from None
