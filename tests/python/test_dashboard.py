"""The dashboard, in Chromium."""

import shutil
import subprocess
import sys
from pathlib import Path
from re import compile as pattern
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from examples.scene import walk
from notes import notes
from serving import COUNTDOWN, HALVE, UNRULY, adder

SEGFAULT = 7  # in tests/c/unruly/orders.h

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not path:
        is_debian = "ID=debian" in Path("/etc/os-release").read_text().split()
        assert not is_debian, "Chromium is missing: run scripts/setup test"
        pytest.skip("this machine has no Chromium")
    # No name resolves, so the browser can reach nothing but the test's server.
    arguments = [
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=arguments)


@pytest.fixture
def page(browser):
    """An uncaught error or a breach of the content security policy fails the test."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert faults == []


def call(page, text):
    page.locator("#inputs textarea").fill(text)
    page.get_by_role("button", name="Call").click()
    return page.locator("#answer")


def test_programs_and_their_states(serve, page):
    server = serve(HALVE, COUNTDOWN)
    page.goto(server.url)
    expect(page.locator("tbody a")).to_have_text(["countdown", "halve"])
    expect(page.locator("tbody .state")).to_have_text(["running", "running"])
    page.get_by_role("link", name="halve").click()
    expect(page.locator("#name")).to_have_text("halve")
    expect(page.locator("#live")).to_be_hidden()

    page.locator("#inputs textarea").fill("12")
    server.must("POST", "/rota/programs/halve/stop")
    expect(page.locator("tbody .state")).to_have_text(["running", "stopped"])
    expect(page.locator("#inputs textarea")).to_have_value("12")

    for name in ("halve", "countdown"):
        server.must("DELETE", f"/rota/programs/{name}")
    expect(page.get_by_text("No programs are loaded.")).to_be_visible()
    expect(page.locator("#program")).to_be_hidden()


def test_calls_are_answered_and_plotted(serve, page):
    page.goto(serve(HALVE).url)
    expect(call(page, "42")).to_contain_text('"half":21')
    expect(call(page, "3")).to_contain_text("cannot be halved")
    expect(call(page, "[1, 2]")).to_contain_text("got shape [2]")
    expect(call(page, "[1,")).to_contain_text('"x" is not JSON')
    for title in ("Per second", "Latency", "Batch size"):
        line = page.locator("figure", has_text=title).locator("path").first
        expect(line).to_have_attribute("d", pattern(r"^M[-\d. hML]+$"))


def test_large_integers_keep_their_digits(serve, page, tmp_path):
    page.goto(serve(adder(tmp_path, 1)).url)
    expect(call(page, str(2**62 + 1))).to_contain_text(str(2**62 + 1))


def test_a_modules_entries_and_sessions(serve, page):
    server = serve()
    server.must("PUT", "/rota/programs/notes", notes())
    page.goto(server.url)
    page.get_by_label("Entry").select_option("spell")
    expect(page.locator("#inputs code")).to_have_text("INT64[n ≤ 8]")
    expect(call(page, "[1]")).to_contain_text("needs a session")
    page.get_by_label("Session").fill("<img src=x>")
    expect(call(page, "[1]")).to_contain_text('session "<img src=x>" is unknown')
    page.get_by_label("Session").fill(str(2**64 - 1))
    page.get_by_label("Start").check()
    expect(call(page, "[1, 2]")).to_contain_text('"logs":[1, 12]')
    expect(call(page, "[3]")).to_contain_text('"logs":[123]')
    expect(page.locator("#facts")).to_contain_text("1 of 4,096 sessions")
    assert server.must("GET", f"/rota/programs/notes/state?session={2**64 - 1}&format=json")


def test_samples_come_from_the_growth_of_totals(serve, page):
    def overview(time, calls, buckets, steps, pid=1):
        requests = {"succeeded": calls, "failed": 0, "rejected": 0, "latency_buckets": buckets}
        program = {"name": "a", "requests": requests, "steps": steps, "stepped_rows": calls}
        server = {"pid": pid, "uptime_seconds": time, "latency_bounds": [1, 3]}
        return {"server": server, "programs": [program]}

    def samples(*overviews):
        script = """async (overviews) => {
            const history = new (await import("./history.js")).History();
            for (const each of overviews) history.add(each);
            return history.samplesOf("a").map((s) => [s.calls, s.median, s.tail, s.batch]);
        }"""
        return page.evaluate(script, list(overviews))

    page.goto(serve().url)
    first = overview(10, 50, [50, 0, 0], 50)
    assert samples(first, overview(12, 150, [75, 50, 25], 75)) == [[50, 2, 3, 4]]
    assert samples(first, overview(12, 150, [75, 50, 25], 75, pid=2)) == []


def test_crashes_have_causes_and_names_stay_text(serve, page):
    name = "<img src=x> #1 & 100%?"
    server = serve()
    server.must("PUT", f"/rota/programs/{quote(name)}", UNRULY.read_bytes())
    page.goto(server.url)
    page.get_by_role("link", name=name).click()
    expect(page.locator("#name")).to_have_text(name)
    expect(page.locator("#crash-count")).to_have_text("None")
    call(page, f"[{SEGFAULT}, 0]")
    expect(page.locator("#crashes li")).to_have_count(1)
    (crash,) = server.program(quote(name))["recent_crashes"]
    expect(page.locator("#crashes span")).to_have_text(crash["cause"])
    expect(page.locator("main img")).to_have_count(0)


def test_the_picture_is_live_and_keys_steer_it(serve, page, tmp_path):
    server = serve(walk.build(tmp_path), "--rate=5", "--backend=process")
    page.goto(server.url)
    frame, picture = page.locator("#frame"), page.locator("#picture")
    expect(frame).to_have_text(pattern(r"frame [1-9]"))
    expect(frame).not_to_have_text(frame.inner_text())

    def steering_after(action, *arguments):
        with page.expect_response("**/inputs") as sent:
            action(*arguments)
        assert sent.value.ok
        return sent.value.request.post_data_json["steering"]

    picture.click()
    assert steering_after(page.keyboard.down, "w") == [1, 0, 0, 0]
    assert steering_after(page.keyboard.down, "ArrowLeft") == [1, 0, -1, 0]
    assert steering_after(page.keyboard.up, "w") == [0, 0, -1, 0]
    assert steering_after(picture.blur) == [0, 0, 0, 0]

    server.must("POST", "/rota/programs/scene/stop")
    last = server.must("GET", "/rota/programs/scene/latest")
    expect(frame).to_have_text(f"frame {last['parameters']['run']}")
    script = """(canvas) => canvas.getContext("2d").getImageData(0, 0, 320, 240).data
        .filter((_, index) => index % 4 < 3).join()"""
    is_same = picture.evaluate(script) == ",".join(map(str, last["outputs"][0]["data"]))
    assert is_same


def test_it_asks_for_the_token(serve, page, tmp_path):
    def enter(token):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Connect").click()

    (tmp_path / "token").write_text("the-right-one-at-last")
    page.goto(serve(HALVE, "--request-token-file", tmp_path / "token").url)
    enter("wrong")
    expect(page.get_by_text("The server refused that token.")).to_be_visible()
    enter(" the-right-one-at-last ")
    expect(page.locator("#link")).to_have_text("Live")
    page.reload()
    expect(call(page, "8")).to_contain_text('"half":4')
    assert page.evaluate("[sessionStorage.length, localStorage.length]") == [1, 0]


def test_it_says_when_the_server_is_gone_and_recovers(serve, page):
    server = serve(HALVE)
    page.goto(server.url)
    expect(page.locator("#link")).to_have_text("Live")
    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("The server is unreachable.")
    expect(call(page, "2")).to_have_text("The server is unreachable.")
    serve(f"--port={server.port}")
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(call(page, "2")).to_contain_text('"half":1')


@pytest.mark.long
def test_the_demo(page, tmp_path_factory):
    command = [sys.executable, "-m", "examples.serve", "--port=0", "--backend=process"]
    with subprocess.Popen(
        [*command, tmp_path_factory.mktemp("d")],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        text=True,
    ) as demo:
        try:
            page.goto(next(line for line in demo.stdout if "dashboard" in line).split()[4])
            expect(page.locator("tbody a")).to_have_text(["escape", "mlp", "scene"])
            expect(page.locator("#frame")).to_have_text(pattern(r"frame [1-9]"))
        finally:
            demo.terminate()
        assert demo.wait() == 0
