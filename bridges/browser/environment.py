"""What the web bridges share: a page, and the tools to work it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt
from pydantic.dataclasses import dataclass

from envrig import Attachment, Observation, ToolEnvironment, ToolError, tool
from envrig.utils.sizes import clip

from . import sidecar

Element = Annotated[
    str,
    BeforeValidator(lambda given: str(given).strip("[]") if isinstance(given, int | str) else given),
    Field(pattern=r"^\w{1,20}$", description="The id that stands in brackets before it."),
]
Text = Annotated[str, Field(max_length=20_000)]


@dataclass(kw_only=True, eq=False)
class BrowserEnvironment(ToolEnvironment):
    """A page in Chromium, which the agent reads as an accessibility tree.

    Attributes:
        chromium: The program, if it is not on the PATH under a usual name.
        visible_only: Show only what is in the window, and not the whole page.
        screenshots: Add an image of the window to each observation.
        settle_seconds: How long a page gets after each action.
    """

    chromium: str = ""
    visible_only: bool = False
    screenshots: bool = False
    settle_seconds: NonNegativeFloat = 0.5
    output_characters: PositiveInt = 30_000

    replays_exactly = False
    thread_safe = True

    def __post_init__(self) -> None:
        self._sidecar = sidecar.Sidecar()
        self._chromium = sidecar.find_chromium(self.chromium)
        self._seen: dict[str, Any] = {"state": {}}

    @classmethod
    def set_up(cls) -> str:
        sidecar.install()
        return f"BrowserGym and WebArena's grader are in {sidecar.home()}, and will use {sidecar.find_chromium()}."

    @tool
    def click(self, element: Element) -> Observation:
        """Click an element."""
        return self._act("click", element)

    @tool
    def fill(self, element: Element, text: Text) -> Observation:
        """Replace the text in a field."""
        return self._act("fill", element, text)

    @tool
    def select_option(self, element: Element, options: list[Text]) -> Observation:
        """Choose one or more options of a drop-down list."""
        return self._act("select_option", element, options)

    @tool
    def press(self, element: Element, keys: Text) -> Observation:
        """Press a key in an element, such as Enter or Control+a."""
        return self._act("press", element, keys)

    @tool
    def hover(self, element: Element) -> Observation:
        """Move the pointer over an element."""
        return self._act("hover", element)

    @tool
    def drag(self, element: Element, onto: Element) -> Observation:
        """Drag an element onto another."""
        return self._act("drag_and_drop", element, onto)

    @tool
    def scroll(self, pixels: Annotated[int, Field(ge=-100_000, le=100_000)]) -> Observation:
        """Scroll down, or up if the number is negative."""
        return self._act("scroll", 0, pixels)

    def state(self) -> dict[str, Any]:
        """The page's `url`, and in pixels how far it is `scrolled` and the heights of the window and the page."""
        return dict(self._seen["state"])

    def close(self) -> None:
        self._sidecar.close()

    def _open(self, function: str, hosts: Sequence[str], **arguments: object) -> str:
        options = {
            "visible_only": self.visible_only,
            "screenshots": self.screenshots,
            "settle_seconds": self.settle_seconds,
        }
        browser = {"chromium": self._chromium, "hosts": hosts, **options}
        self._seen = self._sidecar.call(function, browser=browser, **arguments)
        return self._page()

    def _act(self, name: str, *arguments: object) -> Observation:
        if self._seen.get("done"):
            raise ToolError("The task has ended.")
        self._seen = self._sidecar.call("browsing.act", name=name, arguments=arguments)
        return Observation(self._page(), error=self._seen["error"] or None, done=self._seen["done"])

    def _observation(self, result: object, ends: bool = False) -> Observation:
        seen, image = super()._observation(result, ends), self._seen.get("screenshot")
        return replace(seen, attachments=(Attachment("image/jpeg", image),)) if image else seen

    def _page(self) -> str:
        state, tabs = self._seen["state"], self._seen["tabs"]
        lines = [f"URL: {state['url']}"]
        lines += [f"Tab {number}: {title}" for number, title in enumerate(tabs)] if len(tabs) > 1 else []
        if self.visible_only:
            lines.append("The window shows {window_height} of {page_height} pixels, from {scrolled}.".format(**state))
        return "\n".join([*lines, clip(self._seen["tree"], self.output_characters)])
