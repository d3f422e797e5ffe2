"""`dyn-prof view` in a real browser, on real jobs."""

import json
import re

import dyn_prof
import pytest
from harness import ask, wait_for
from pages import Served, start_training

HOSTILE = "</script><img src=x onerror='window.broken=1'>"


def wait_for_text(browser, selector, pattern):
    """Returns the first text there that has `pattern`."""
    return wait_for(lambda: [it for it in browser.texts(selector) if re.search(pattern, it)])[0]


def hash_of(browser):
    return browser.evaluate("location.hash")


def assert_quiet(browser, origin):
    requests = [it["request"]["url"] for it in browser.seen("Network.requestWillBeSent")]
    assert [it for it in requests if not it.startswith((origin, "data:"))] == []
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []


def follow_the_slow_step(browser):
    assert "Rank 1" in wait_for_text(browser, "article", "Step 60 took")
    browser.click("article a[href*='/60-60/']")
    wait_for_text(browser, ".flame .grown", "load_batch")
    wait_for_text(browser, "figcaption", "^loss")
    late, mark = browser.box(".late.s2 rect"), browser.box("#marks [title$='step 60']")
    assert late["left"] < mark["x"] + mark["width"] / 2 < late["right"]
    assert late["y"] - browser.box(".ranks")["y"] == pytest.approx(18, abs=1), "the row of rank 1"
    assert "Slow step, step 60" in browser.attributes("#marks a:not([hidden])", "title")


def test_a_live_job_shows_its_slow_step_and_answers_each_button(job, browser):
    ranks = start_training(job, "slow")
    page = Served(job)
    browser.open(page.url)
    wait_for_text(browser, ".tiles b", "Running")
    follow_the_slow_step(browser)

    browser.open(page.url + hash_of(browser))
    wait_for_text(browser, ".flame .grown", "load_batch")
    wait_for_text(browser, "figcaption", "^loss")
    late, plot = browser.box(".late.s2 rect"), browser.box("figure > svg")
    browser.call("Input.dispatchMouseEvent", type="mouseMoved", x=late["x"] + 4, y=plot["y"] + 9)
    assert re.search(r"longest [\d.]+ m?s", wait_for_text(browser, "figcaption", "in step 60"))
    browser.drag("#plots", 0.4, 0.6)
    wait_for(lambda: hash_of(browser).count("/") == 2)
    first, last = map(int, hash_of(browser).split("/")[2].split("-"))
    assert 30 < first < last < 90
    wait_for_text(browser, "#flame", f"steps {first}-{last}")

    browser.click("[data-ask=profile]")
    wait_for_text(browser, "section h2", "^Modules")
    assert browser.attributes("a[download]", "download")[1] == "rank1.pt.trace.json"
    status, trace = page.get(browser.attributes("a[download]", "href")[1])
    assert (status, json.loads(trace)["distributedInfo"]["rank"]) == (200, 1)
    browser.click("[data-ask=memory]")
    wait_for_text(browser, "section h2", "The peak of each rank")
    browser.click("[data-ask=stacks]")
    wait_for_text(browser, ".stack .own", "train.py")
    browser.click("header [href='#captures']")
    wait_for(lambda: browser.texts("td:nth-child(2)") == ["memory", "profile"])

    browser.click("header [href='#overview']")
    for rank in ranks:
        rank.kill()
    wait_for_text(browser, ".tiles b", "Died")
    assert browser.evaluate("document.querySelector('#actions').hidden")
    assert_quiet(browser, page.origin)
    page.process.kill()
    wait_for_text(browser, "#notices", "has stopped")


def test_a_saved_page_and_a_notebooks_work_offline(job, browser, tmp_path):
    ranks = start_training(job, "slow")
    job.profile()
    wait_for(lambda: job.ranks()[0]["step"] > 120)
    for rank in ranks:
        rank.terminate()
        rank.wait()
    file = tmp_path / "run.html"
    assert ask("view", job.dir, "--html", file)["file"] == str(file)

    browser.open(file.as_uri())
    follow_the_slow_step(browser)
    browser.click("[name=out]")
    wait_for_text(browser, "#flame", "does not hold that")
    browser.click("header [href='#captures']")
    wait_for_text(browser, "td", "profile")
    browser.click("td a")
    wait_for_text(browser, "td", "aten::addmm")
    assert_quiet(browser, file.as_uri())

    notebook = tmp_path / "notebook.html"
    # A test can look only into a frame of its own origin.
    frame = dyn_prof.open(job.dir)._repr_html_()
    notebook.write_text(frame.replace('sandbox="', 'sandbox="allow-same-origin ', 1))
    browser.open(notebook.as_uri())
    inside = "frames[0].document.querySelector({!r})".format
    wait_for(lambda: browser.evaluate(f"!!{inside('article')}"))
    link = inside("header [href='#timeline']")
    browser.evaluate(f"{link}.click()")
    wait_for(lambda: browser.evaluate(f"!!{inside('figure')}"))


def test_a_hang_has_the_rank_at_fault_first(job, browser):
    start_training(job, "hang")
    browser.open(Served(job).url)
    wait_for_text(browser, ".tiles b", "Hung")
    browser.click("article [href^='#stacks']")
    wait_for_text(browser, ".stack h2", "rank 0")
    assert [it.strip() for it in browser.texts(".stack h2")] == ["rank 1 at fault", "rank 0"]
    assert browser.texts(".stack .own")[0].startswith("load_batch")


def test_the_keyboard_alone_reaches_a_finding_and_zooms(job, browser):
    start_training(job, "slow")
    browser.open(Served(job).url)
    wait_for_text(browser, "article", "Step 60 took")
    browser.tab_to("article a[href*='/60-60/']")
    browser.press("Enter")
    wait_for_text(browser, ".flame .grown", "load_batch")
    browser.tab_to(".flame .grown")
    browser.press("Enter")
    assert browser.texts(".flame [aria-pressed=true]") != []
    browser.tab_to("[name=first]")
    browser.call("Input.insertText", text="50")
    browser.press("Enter")
    wait_for_text(browser, "#flame", "steps 50-90")
    wait_for(lambda: browser.texts("#steps span")[:1] == ["50"])


def test_restarts_are_attempts_and_names_stay_text(job, browser):
    code = f"""
        dyn_prof.init(DIR)
        for step in range(20):
            dyn_prof.log(**{{{HOSTILE!r}: step}}, spoilt=float("inf" if step == 9 else 1))
            time.sleep(0.002)
            dyn_prof.step()
        raise ValueError({HOSTILE!r})
    """
    job.run(code, expect=1)
    page = Served(job)
    wait_for(lambda: b"ValueError" in page.get(page.part("overview"))[1])
    # It comes and goes while no page is open.
    job.run(code, expect=1)
    ask("view", job.dir, "--html", job.workdir / "run.html")
    for url in (page.url, (job.workdir / "run.html").as_uri()):
        browser.open(url + "#timeline")
        wait_for_text(browser, ".choices [aria-current=true]", "Attempt 2")
        wait_for_text(browser, "figcaption", "spoilt .NaN or infinite")
        assert wait_for_text(browser, "figcaption", "img").startswith(HOSTILE)
        assert HOSTILE in browser.texts("article")[0]
        browser.click("#marks .restart")
        wait_for_text(browser, ".choices [aria-current=true]", "Attempt 1")
        assert (browser.texts("img"), browser.evaluate("window.broken")) == ([], None)


@pytest.mark.parametrize(
    ("view", "advice"),
    [
        ("overview", "dyn_prof.init"),
        ("timeline", "No step has ended"),
        ("captures", "dyn-prof profile"),
        ("stacks", "dyn-prof stacks"),
    ],
)
def test_an_empty_view_says_what_to_do(job, browser, view, advice):
    job.dir.mkdir(mode=0o700)
    browser.open(f"{Served(job).url}#{view}")
    assert advice in wait_for_text(browser, "main .notice", ".")
