import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from report_stores import traced_store

from envrig.results.report.page import write_report
from envrig.results.store.query import query_store

MARKUP = """"'></pre></svg></script><img src=x.png onerror="document.title=1"><b>$\\bad{$ {{ 7*7 }} %41 `<img>`日本"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a store's page. At the end, it must have asked for nothing else and logged nothing."""
    page, file, requests, complaints = browser.new_page(offline=True), tmp_path / "report.html", set(), []
    page.on("request", lambda request: requests.add(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)

    def opened(store):
        write_report(store, file)
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert (requests, complaints) == ({file.as_uri()}, [])


def follow(page, link):
    link.first.click()
    expect(page.locator("details.current > summary")).to_be_in_viewport()
    expect(page.locator("details.current > div")).to_be_visible()
    return page.locator("details.current")


def test_a_skill_leads_to_its_wrapper_its_cluster_and_a_failed_episode_and_back(visit, first_run):
    store = first_run[0] / "data" / "envrig.duckdb"
    page = visit(store)
    page.locator("#episodes select[name=outcome]").select_option("success")  # a link wins over a filter
    page.locator("#skills select[name=origin]").select_option("a wrapper")
    skill = page.locator("#skills details:visible").first
    skill.locator("summary").click()
    trail = [skill.get_attribute("id")]
    for kind in ("wrapper", "cluster", "episode"):
        reached = follow(page, page.locator(f"#{trail[-1]} a.to-{kind}"))
        trail.append(reached.get_attribute("id"))
    expect(reached.locator("summary .tag")).to_have_text("failure")
    expect(reached.locator(".steps kbd").first).to_be_visible()
    chains = """SELECT 'skill-' || skill_id, 'wrapper-' || wrapper_id, 'cluster-' || cluster_id,
        'episode-' || f.episode_id
    FROM episode_skills JOIN episodes USING (episode_id) JOIN wrappers USING (wrapper_id)
    JOIN failures f USING (cluster_id) WHERE relation = 'source'"""
    assert tuple(trail) in query_store(store, chains).rows
    for earlier in reversed(trail[:-1]):
        page.go_back()
        expect(page.locator(f"#{earlier}.current > summary")).to_be_in_viewport()


def test_markup_shows_as_text_and_fits_a_phone(visit, tmp_path):
    page = visit(traced_store(tmp_path / "s.duckdb", MARKUP))
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator("#skills summary").click()
    wrapper = follow(page, page.locator("#skills a.to-wrapper"))
    expect(wrapper.locator("pre").first).to_have_text(MARKUP)
    follow(page, page.locator("#clusters svg a"))
    episode = follow(page, page.locator("#clusters a.to-episode"))
    expect(episode.locator(".cited").locator("p, kbd, samp")).to_have_text([MARKUP] * 3)
    episode.get_by_role("link", name="1", exact=True).click()
    expect(page.locator(".cited.current")).to_be_in_viewport()
    assert (page.locator("img").count(), page.locator("script").count(), page.title()) == (0, 1, "envrig report")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_filters_narrow_the_episodes_and_a_changed_step_shows_both_sides(visit, tmp_path):
    page = visit(traced_store(tmp_path / "s.duckdb", "Opened."))
    listed = page.locator("#episodes details:visible")
    expect(listed).to_have_count(10)
    page.locator("#episodes select[name=arm]").select_option("reshaped")
    page.locator("#episodes button").click()
    expect(listed).to_have_count(20)
    page.locator("#episodes select[name=outcome]").select_option("failure")
    expect(listed).to_have_count(2)
    for name in ("arm", "outcome"):
        page.locator(f"#episodes select[name={name}]").select_option("")
    page.locator("#episodes input").fill("JAMMED")
    listed.locator("summary").click()
    assert [side.split("\n") for side in listed.locator("li[value] .sides > div").all_inner_texts()] == [
        ["the agent sent", "open"],
        ["the environment got", "close"],
        ["the environment said", "Opened."],
        ["the agent saw", "Jammed."],
        ["the agent sent", "open"],
        ["the environment got", "nothing"],
    ]
