"""Whether a WebArena site still accepts a login. It is asked outside the browser, whose trace is graded."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

import httpx2

from envrig.utils.errors import EnvrigError

# For each site that has accounts, a page that a visitor without one is not shown.
_PRIVATE_PAGES = {"gitlab": "/-/profile", "reddit": "/submit", "shopping": "/wishlist/", "shopping_admin": ""}
_LOGIN_PAGE = re.compile(r"/(sign_in|login)(/|$)")
_ADMIN_LOGIN_FORM = 'name="login[password]"'  # Magento's admin shows it in place of the page
_SECONDS, _MAX_REDIRECTS = 60, 4
Cookies = list[dict[str, Any]]


@dataclass(frozen=True)
class Login:
    """The cookies that the browser had for a site when the episode began."""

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
        answer = self._get(self.page)
        for _ in range(_MAX_REDIRECTS):
            if not answer.next_request:
                break
            onward = urlsplit(str(answer.next_request.url))
            if _LOGIN_PAGE.search(onward.path):
                return True
            if onward[:2] != urlsplit(self.page)[:2]:
                break  # the cookies go to no other server
            answer = self._get(onward.geturl())
        return answer.status_code == 401 or (self.site == "shopping_admin" and _ADMIN_LOGIN_FORM in answer.text)

    def _get(self, url: str) -> httpx2.Response:
        valid = (each for each in self.cookies if not 0 <= each["expires"] < time.time())
        header = "; ".join(f"{each['name']}={each['value']}" for each in valid)
        try:
            return httpx2.get(url, headers={b"Cookie": header.encode()}, timeout=_SECONDS, trust_env=False)
        except httpx2.HTTPError as error:
            raise EnvrigError(f"{self.site} does not answer at {url} ({type(error).__name__}).") from None
