"""`summary --html` in a real browser, and names that try to be more than text."""

import json

import pytest
from harness import ask, command, wait_for

HOSTILE = [
    "<img src=x onerror='window.broken=1'>",
    '"><script>window.broken=1</script>',
    '" onmouseover="window.broken=1',
    "</td></table></script><!-- &amp;",
]


def write_trace(path, events):
    """`events` are categories, names and lengths in microseconds. One step holds them all."""
    spans, now = [], 0
    for category, name, length in events:
        spans.append({"ph": "X", "cat": category, "name": name, "ts": now, "dur": length})
        now += length
    step = {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#3", "ts": 0, "dur": now}
    path.write_text(json.dumps({"traceEvents": [step, *spans]}))
    return path


def test_the_page_shows_findings_and_charts_offline_and_sorts_by_value(browser, tmp_path):
    loader = ("user_annotation", "enumerate(DataLoader)#next", 9_000_000)
    ops = [("cpu_op", "b", 900), ("cpu_op", "c", 2_000_000), ("cpu_op", "a", 30_000)]
    page = tmp_path / "page.html"
    summary = ask("summary", write_trace(tmp_path / "t.json", [loader, *ops]), "--html", page)

    browser.open(page.as_uri())
    wait_for(lambda: browser.texts("main section"))

    assert browser.texts(".finding") == summary["findings"] != []
    assert browser.texts("rect") == ["t.json, step 3: 11.0 s"]
    width = "document.querySelector('.bars .{}').getBoundingClientRect().width".format
    assert browser.evaluate(f"{width('data')} / {width('compute')}") == pytest.approx(4.43, 0.02)

    operators = "main > section:last-of-type"
    assert browser.texts(f"{operators} td:first-child") == list("cab")
    for column, order in [(1, "abc"), (3, "cab"), (3, "bac")]:
        browser.click(f"{operators} th:nth-child({column}) button")
        assert browser.texts(f"{operators} td:first-child") == list(order)

    requests = [it["request"]["url"] for it in browser.seen("Network.requestWillBeSent")]
    assert set(requests) - {"data:,"} == {page.as_uri()}
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []


def test_names_stay_text_on_the_page(browser, tmp_path):
    events = [(it, name, 5) for it in ("cpu_op", "kernel", "mstx") for name in HOSTILE]
    trace, page = write_trace(tmp_path / HOSTILE[0], events), tmp_path / "page.html"
    # Cut short, so that the file's name is in a warning too.
    trace.write_text(trace.read_text()[:-1])
    ask("summary", trace, "--baseline", trace, "--html", page)

    browser.open(page.as_uri())
    wait_for(lambda: browser.texts("main section"))

    names = browser.texts("td:first-child")
    assert all(names.count(name) >= 6 for name in HOSTILE)
    assert browser.texts("img, [onerror], [onmouseover]") == []
    assert len(browser.texts("script")) == 2
    assert browser.evaluate("window.broken") is None


def test_names_stay_text_on_the_terminal(tmp_path):
    trace = write_trace(tmp_path / "\x1b[1m.json", [("cpu_op", "\x1b[2J\nforged\u202e", 5)])
    text = command("summary", trace).stdout
    assert r"\u{1b}[2J\nforged\u{202e}" in text
    assert "\x1b" not in text


def test_a_page_replaces_a_file_only_when_asked(tmp_path):
    trace, page = write_trace(tmp_path / "t.json", []), tmp_path / "page.html"
    page.write_text("mine")
    assert "--force" in ask("summary", trace, "--html", page, expect=2)["error"]
    assert page.read_text() == "mine"
    ask("summary", trace, "--html", page, "--force")
    assert page.read_text().startswith("<!doctype html>")
    assert sorted(tmp_path.iterdir()) == [page, trace]
