import re

import pytest
from playwright.sync_api import expect
from report_stores import insert, new_store, score, traced_store

from envrig.results.report.page import write_report
from envrig.results.store.query import query_store
from envrig.results.store.results import add_results

pytestmark = pytest.mark.slow
MARKUP = """"'></pre></svg></script><img src=x.png onerror="document.title=1"><b>$\\bad{$ {{ 7*7 }} %41 `<img>`日本"""


@pytest.fixture
def visit(chromium, tmp_path):
    """Opens a store's page. At the end, it must have asked for nothing else and logged nothing."""
    page, file, requests, complaints = chromium.new_page(offline=True), tmp_path / "report.html", set(), []
    page.on("request", lambda request: requests.add(request.url.partition("?")[0]))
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


def test_the_first_screen_answers_and_two_clicks_show_where_a_loss_and_a_win_part(visit, first_run):
    page = visit(store := first_run[0] / "data" / "envrig.duckdb")
    for text in ("the offline agent", "alfworld", r"\d+ episodes", "wrappers", "95% interval", r"original \(control\)"):
        expect(page.locator("#result").get_by_text(re.compile(text)).first).to_be_in_viewport()
    flipped = """SELECT task_id FROM episodes WHERE split = 'valid_unseen' AND arm IN ('none', 'reshaped')
    GROUP BY ALL HAVING count(DISTINCT outcome) = 2"""
    listed = follow(page, page.get_by_role("link", name="reshaped - none").last).locator(".flip")
    assert {text.split()[0] for text in listed.locator("> summary b").all_inner_texts()} == {
        task_id for (task_id,) in query_store(store, flipped).rows
    }
    listed.last.locator("> summary").click()
    expect(page.locator(".current .heads").locator("b, .tag")).to_have_text(["none", "failure", "reshaped", "success"])
    left, right = page.locator(".current .parting > .steps").all()
    assert left.inner_text() != right.inner_text() and left.bounding_box()["y"] == right.bounding_box()["y"]
    page.reload()
    expect(page.locator("details.current .parting")).to_be_in_viewport()
    given = follow(page, page.locator("details.current .heads a").last).locator("dt:text('skills given') + dd")
    assert given.locator("a").count() == len(given.inner_text().split("; ")) and "skill " not in given.inner_text()


def long_store(path):
    """Two episodes that part at step 30, and a step of which a layer changed the last line."""
    with new_store(path) as store:
        score(store, {"original": 0, "reshaped": 1})
        same = "".join(f"line {n}\n" for n in range(40))
        for arm in ("original", "reshaped"):
            steps = [{"t": t, "action": arm if t >= 30 else "wait", "observation": "ok"} for t in range(33)]
            steps[0] |= {"env_observation": f"{same}Open.", "observation": f"{same}Jammed."}
            insert(store, "steps", *({"episode_id": f"1{arm}0"} | step for step in steps))
        add_results(store)
    return path


def test_the_address_follows_the_reader_and_says_what_it_cannot_find(visit, tmp_path):
    page = visit(long_store(tmp_path / "s.duckdb"))
    start = page.url
    page.locator("#episodes select[name=arm]").select_option("reshaped")
    page.locator("#episodes input").fill("jammed  t0 ")
    page.locator("#episodes details:visible > summary").click()
    assert page.url.endswith("#episode-1reshaped0")
    page.reload()
    expect(page.locator("#episodes input")).to_have_value("jammed  t0 ")
    expect(page.locator("#episodes details:visible")).to_have_count(1)
    page.goto(f"{start}#episode-1reshaped0/17")
    expect(page.locator("li.current[value='17']")).to_be_in_viewport()
    expect(page.locator("#episodes input")).to_have_value("")
    for address, said in (("1reshaped0/99", "no step 99"), ("1resh", "20 addresses"), ("nothing", "holds no")):
        page.goto(f"{start}#episode-{address}")
        expect(page.get_by_role("alert")).to_contain_text(said)


def test_back_and_show_more_keep_the_place_and_the_focus(visit, first_run):
    page = visit(store := first_run[0] / "data" / "envrig.duckdb")
    (link := page.locator("#result a.to-difference").last).focus()
    top = link.bounding_box()["y"]
    page.keyboard.press("Enter")
    expect(page.locator("details.current > summary")).to_be_focused()
    page.go_back()
    expect(link).to_be_focused()
    assert link.bounding_box()["y"] == pytest.approx(top, abs=1)
    link.click(modifiers=["Control"])
    assert link.bounding_box()["y"] == pytest.approx(top, abs=1)
    page.locator("#episodes button").press("Enter")
    expect(page.locator("#episodes .items > details > summary").nth(10)).to_be_focused()
    [(episode_id,)] = query_store(store, "SELECT min(examples[1]) FROM clusters").rows
    page.goto(f"{page.url.partition('#')[0]}#episode-{episode_id[:6]}")
    expect(page.locator(f"#episode-{episode_id} > div")).to_be_in_viewport()
    for _ in range(2):
        cluster = follow(page, page.locator("#clusters svg a"))
        links = cluster.locator("a.to-wrapper").all_inner_texts()
        assert len(links) == len(set(links)) > 0
        cluster.locator("summary").click()


def test_a_dark_phone_shows_the_line_that_differs_and_two_episodes_side_by_side(visit, tmp_path):
    page = visit(long_store(tmp_path / "s.duckdb"))
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 390, "height": 800})

    def brightness(selector, style):
        colour = page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{style}")
        return max(map(int, re.findall(r"\d+", colour)[:3]))

    assert max(brightness(each, "backgroundColor") for each in ("html", "nav", ".card")) < 60
    assert min(brightness(".headline", "color"), brightness("svg text", "fill")) > 150
    follow(page, page.locator("#result a.to-difference")).locator(".flip > summary").click()
    expect(page.locator(".parting kbd")).to_have_text(["original", "reshaped"])
    expect(page.locator(".parting")).to_be_in_viewport()
    page.get_by_text("30 steps in common").click()
    for box in page.locator(".shared .sides samp").all():
        assert box.inner_text().endswith(("Open.", "Jammed."))
        assert box.evaluate("box => box.scrollHeight <= box.clientHeight")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_flaw_in_logs_leads_to_its_losses_its_wins_and_its_guard_or_says_why_it_has_none(visit, tmp_path):
    with new_store(path := tmp_path / "s.duckdb") as store:
        logged = {"stage": "import", "task_id": "t", "source": "atif", "steps": 1}
        insert(
            store,
            "episodes",
            *(logged | {"episode_id": n, "outcome": "success" if n == "w" else "failure"} for n in "abw"),
        )
        insert(store, "steps", *({"episode_id": "w", "t": t, "action": "pay"} for t in range(3)))
        flaw = {"size": 1, "examples": ["a"], "share_of_losses": 1.0, "share_of_wins": 1.0, "shown_in": list("abw")}
        insert(store, "clusters", *(flaw | {"cluster_id": name, "name": name} for name in ("c1", "c2")))
        insert(store, "wrappers", {"wrapper_id": "g", "cluster_id": "c2", "weakness": "c2", "status": "untried"})
        replay = {"losses": 2, "losses_caught": 2, "wins": 1, "wins_disturbed": 0}
        insert(store, "guards", {"wrapper_id": "g", "cluster_id": "c2"} | replay)
    page = visit(path)
    expect(page.locator("#diagnosis .card")).to_contain_text("It has no guard")
    expect(page.locator("#diagnosis td").first).to_have_text("flaw 2: c2")
    flaw = follow(page, page.locator("#diagnosis a.to-cluster"))
    expect(flaw).to_contain_text("That is 2 losses, of which 1 are counted under another flaw")
    expect(follow(page, flaw.locator("dt:text('wins with it') + dd a"))).to_contain_text("1 turn with 3 steps")
    follow(page, guard := page.locator("#diagnosis a.to-wrapper"))
    page.go_back()
    expect(guard).to_be_in_viewport()
