"""The dashboard, in Chromium."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from re import compile as pattern
from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from examples.scene import walk
from helpers import build
from notes import notes, request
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
    # No name resolves but one for loopback, so the browser can reach only the test's server.
    arguments = [
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP rota.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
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
    for title in ("Per second", "Latency", "Queue and compute", "Batch size"):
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
    expect(call(page, "[7]")).to_contain_text('"logs":[7]')
    page.get_by_label("End", exact=True).check()
    expect(call(page, "[8]")).to_contain_text('"logs":[78]')
    page.get_by_label("Start").uncheck()
    page.get_by_label("Session").fill("")
    expect(page.locator("#session-facts")).to_have_text("0 expired after 10 min idle")
    expect(call(page, "[1]")).to_contain_text("needs a session")
    page.get_by_label("Session").fill("<img src=x>")
    expect(call(page, "[1]")).to_contain_text('session "<img src=x>" is unknown')
    page.get_by_label("Session").fill(str(2**64 - 1))
    page.get_by_label("Start").check()
    expect(call(page, "[1, 2]")).to_contain_text('"logs":[1, 12]')
    expect(call(page, "[3]")).to_contain_text('"logs":[123]')
    expect(page.locator("#session-facts")).to_contain_text("B of state · 0 expired")
    expect(page.locator("#session-count")).to_have_text("1 of 4,096")
    assert server.must("GET", f"/rota/programs/notes/state?session={2**64 - 1}&format=json")


def test_samples_come_from_the_growth_of_totals(serve, page):
    def overview(time, calls, buckets, steps, pid=1):
        requests = {"succeeded": calls, "latency_buckets": buckets}
        requests |= {"queue_seconds": calls / 4, "compute_seconds": calls * 2}
        program = {"name": "a", "requests": requests, "steps": steps, "stepped_rows": calls}
        program["failures"] = {"total": steps}
        server = {"pid": pid, "uptime_seconds": time, "latency_bounds": [1, 3]}
        return {"server": server, "programs": [program]}

    def samples(*overviews):
        script = """async (overviews) => {
            const history = new (await import("./history.js")).History();
            for (const each of overviews) history.add(each);
            return history.samplesOf("a").map((s) => [s.calls, s.median, s.tail, s.batch,
                s.errors, s.queue, s.compute]);
        }"""
        return page.evaluate(script, list(overviews))

    page.goto(serve().url)
    first = overview(10, 50, [50, 0, 0], 50)
    assert samples(first, overview(12, 150, [75, 50, 25], 75)) == [[50, 2, 3, 4, 12.5, 0.25, 2]]
    assert samples(first, overview(12, 150, [75, 50, 25], 75, pid=2)) == []
    assert samples(first, overview(10.01, 51, [51, 0, 0], 51)) == []


def test_crashes_have_causes_and_names_stay_text(serve, page):
    name = "<img src=x> #1 & 100%?"
    server = serve()
    server.must("PUT", f"/rota/programs/{quote(name)}", UNRULY.read_bytes())
    page.goto(server.url)
    page.get_by_role("link", name=name).click()
    expect(page.locator("#name")).to_have_text(name)
    expect(page.locator("#crash-card")).to_be_hidden()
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


def sign_in(page, server, button="Sign in"):
    page.get_by_role("button", name=button).click()
    page.get_by_label("Token").fill(server.owner["Authorization"].split()[1])
    page.keyboard.press("Enter")
    expect(page.locator("#account")).to_have_text("Sign out")


def pick(page, button, path):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button).click()
    chooser.value.set_files(path)


def agree(page, verb):
    page.get_by_role("dialog").get_by_role("button", name=verb).click()


def await_polls(page):
    """The first has been shown by the time that the second is answered."""
    for _ in range(2):
        with page.expect_response("**/rota/programs"):
            pass


def echo(directory, **types):
    """A program that gives back each input `x` as `x_out`."""
    steps = [
        {"op": "kernel", "kernel": "echo", "inputs": [x], "outputs": [f"{x}_out"]} for x in types
    ]
    source = """
        #include <string.h>
        const char *echo(const rota_kernel_frame *frame) {
            memcpy(frame->args[1].data, frame->args[0].data, frame->args[0].size);
            return 0;
        }"""
    description = {
        "inputs": [{"name": name, "type": each} for name, each in types.items()],
        "outputs": [{"name": f"{name}_out", "type": each} for name, each in types.items()],
        "steps": steps,
    }
    return build(directory / "echo", source, description).rename(directory / "echo.rota")


def answer_of(page):
    page.get_by_role("button", name="Call").click()
    expect(page.locator("#outcome")).to_have_text(pattern("Answered|Failed"))
    return json.loads(page.locator("#answer").inner_text())


def paste_curl(page, directory, **environment):
    """Copies the command, pastes it as a user would, and runs that."""
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copied")).to_have_text("Copied")
    box = page.evaluate_handle("document.body.appendChild(document.createElement('textarea'))")
    box.focus()
    page.keyboard.press("Control+V")
    command = box.input_value()
    box.evaluate("(box) => box.remove()")
    assert not any(secret in command for secret in environment.values())
    done = subprocess.run(
        ["sh"],
        input=command.replace("//rota.test:", "//127.0.0.1:"),
        cwd=directory,
        env={"PATH": os.environ["PATH"], **environment},
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(done.stdout)


def test_the_choice_is_beside_the_list_and_in_the_address(serve, page):
    page.set_viewport_size({"width": 1366, "height": 768})
    server = serve(HALVE, COUNTDOWN, UNRULY)
    page.goto(server.url)
    name = page.locator("#name")
    expect(name).to_have_text("countdown")
    page.get_by_label("Find a program").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    expect(name).to_have_text("halve")
    expect(page.get_by_role("link", name="halve")).to_be_focused()
    expect(page.locator("tr[data-name=halve]")).to_have_css("outline-style", "solid")
    listed = page.locator("#list").bounding_box()
    assert name.bounding_box()["x"] > listed["x"] + listed["width"]
    expect(page.locator("#failures")).to_be_in_viewport()
    page.reload()
    expect(name).to_have_text("halve")
    page.get_by_label("Find a program").fill("UNR")
    expect(page.locator("tbody a")).to_have_text(["unruly"])

    server.must("DELETE", "/rota/programs/halve")
    expect(page.get_by_text("No program named “halve” is loaded.")).to_be_visible()
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()


def test_on_a_phone_a_program_takes_the_lists_place(serve, page):
    name, server = "w" * 100, serve(HALVE)
    server.must("PUT", f"/rota/programs/{name}", notes())
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(server.url)
    link, fits = page.get_by_role("link", name=name), "document.documentElement.scrollWidth <= 390"
    expect(link).to_be_visible()
    expect(page.locator("#program")).to_be_hidden()
    assert page.evaluate(fits)
    link.click()
    expect(page.locator("#name")).to_be_focused()
    expect(page.locator("#list")).to_be_hidden()
    assert page.evaluate(fits)
    page.get_by_role("link", name="All programs").click()
    expect(link).to_be_focused()
    page.go_back()
    expect(page.locator("#name")).to_be_in_viewport()


def test_failures_have_causes_and_the_owner_sees_their_messages(serve, page):
    server = serve(HALVE)
    for body in [{"x": 3}, {"<img src=x>": 1}, {"<img src=x>": 1}]:
        server.ask("POST", "/v2/models/halve/generate", body)
    server.ask("POST", "/v2/models/absent/generate", {})
    page.goto(server.url)
    expect(page.locator("#causes li")).to_have_text(["bad request 2", "kernel error 1"])
    expect(page.locator("#recent li")).to_contain_text(["bad request\u00d7 2", "kernel error"])
    expect(page.locator("#recent p")).to_have_text(["", ""])
    sign_in(page, server, "Show them")
    expect(page.locator("#recent p")).to_contain_text(["<img src=x>", "cannot be halved"])
    page.get_by_text("Reached no program").click()
    expect(page.locator("#stray-list")).to_contain_text('"absent"')
    expect(page.locator("main img")).to_have_count(0)
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("#recent p")).to_have_text(["", ""])


def test_polling_keeps_text_focus_and_selection(serve, page):
    server = serve(HALVE, COUNTDOWN)
    server.ask("POST", "/v2/models/halve/generate", {"x": 3})
    page.goto(f"{server.url}/#halve")
    sign_in(page, server)
    box = page.locator("#inputs textarea")
    box.fill("1234")
    page.keyboard.press("Shift+ArrowLeft")
    server.must("PUT", "/rota/programs/halve?queue=9", HALVE.read_bytes())
    expect(page.locator("#facts")).to_contain_text("queue: 9")
    page.keyboard.type("6")
    expect(box).to_have_value("1236")

    message = page.locator("#recent p", has_text="halved")
    message.select_text()
    for x in (3, [1, 2]):
        server.ask("POST", "/v2/models/halve/generate", {"x": x})
    expect(page.locator("#recent li")).to_contain_text(["bad request", "\u00d7 2"])
    assert page.evaluate("getSelection().toString()") == message.inner_text()
    for name in ("countdown", "halve"):
        page.get_by_role("link", name=name).click()
        expect(page.locator("#name")).to_have_text(name)
    expect(box).to_have_value("1236")


def test_entries_have_their_shapes_and_the_owner_ends_a_session(serve, page):
    def ids():
        listed = server.must("GET", "/rota/programs/notes/sessions")["sessions"]
        return {(each["id"], each["is_number"]) for each in listed}

    server = serve()
    server.must("PUT", "/rota/programs/notes", notes())
    for each in (7, "7", "a&b <i>+"):
        server.call("notes.append", **request({"x": 1, "ms": 0}, each, start=True))
    page.goto(server.url)
    scale = page.locator("#entry-list li", has_text="notes.scale").locator("td")
    expect(scale).to_have_text(
        ["xs", "INT64[n ≤ 8, 2]", "ys", "INT64[n ≤ 8, 2]", "total", "INT64[]"]
    )
    expect(page.locator("#session-count")).to_have_text("3 of 4,096")
    expect(page.locator("#session-list li")).to_have_count(0)
    sign_in(page, server, "List them")
    for left, each in [(2, '"7"'), (1, '"a&b <i>+"')]:
        page.get_by_role("button", name=f"End {each}").click()
        agree(page, "End it")
        expect(page.locator("#session-list li")).to_have_count(left)
    assert ids() == {("7", True)}


def test_the_owner_stops_starts_uploads_and_rolls_back(serve, page, tmp_path):
    server, outcome = serve(), page.locator("#control-outcome")
    (tmp_path / "sum.rota").write_bytes(adder(tmp_path, 1).read_bytes())
    page.goto(server.url)
    with page.expect_file_chooser() as chooser:
        sign_in(page, server, "Add…")
    chooser.value.set_files(tmp_path / "sum.rota")
    expect(page.locator("#name")).to_have_text("sum")
    expect(page.locator("#rollback")).to_be_disabled()
    assert server.call("sum", x=5)["answer"] == [5, 5, 1]

    page.locator("#stop").click()
    page.keyboard.press("Escape")
    await_polls(page)
    assert server.program("sum")["state"] == "running"
    page.locator("#stop").click()
    agree(page, "Stop")
    expect(page.locator("#state")).to_have_text("stopped")
    expect(page.locator("#start")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_have_text("running")

    pick(page, "Upload…", adder(tmp_path, 2))
    agree(page, "Upgrade")
    expect(outcome).to_have_text("Version 2 is loaded, with the state that it had.")
    assert server.call("sum", x=1)["answer"] == [1, 6, 2]
    pick(page, "Upload…", Path(__file__))
    agree(page, "Upgrade")
    expect(outcome).to_contain_text("not a Rota program")
    page.locator("#rollback").click()
    page.get_by_label("Discard its state").check()
    agree(page, "Roll back")
    expect(outcome).to_have_text("Version 3 is loaded.")
    assert server.call("sum", x=1)["answer"] == [1, 1, 1]


def test_a_token_for_requests_is_not_the_owners(serve, page, tmp_path):
    (tmp_path / "token").write_text("only-good-for-requests")
    page.goto(serve(HALVE, "--request-token-file", tmp_path / "token").url)
    page.get_by_label("Token").fill("only-good-for-requests")
    page.keyboard.press("Enter")
    page.locator("#stop").click()
    page.get_by_label("Token").fill("only-good-for-requests")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The server refused that token.")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    page.locator("#inputs textarea").fill("8")
    assert paste_curl(page, tmp_path, ROTA_TOKEN="only-good-for-requests")["half"] == 4


def test_curl_is_quoted_and_is_copied_on_plain_http(serve, page, tmp_path):
    name, port = "it's $(a) `b` [1]!", "x'$y"
    server = serve("--allow-host=rota.test")
    program = echo(tmp_path, **{port: "i32[2]"}, long="i32[100000]")
    server.must("PUT", f"/rota/programs/{quote(name)}", program.read_bytes())
    server.must("PUT", "/rota/programs/notes", notes())
    page.goto(f"http://rota.test:{server.port}")
    assert not page.evaluate("isSecureContext")
    page.locator("#inputs textarea").first.fill("[1,\n\t2]")
    answer = paste_curl(page, tmp_path)
    assert (answer[f"{port}_out"], answer["long_out"]) == ([1, 2], [0] * 100000)

    page.get_by_role("link", name="notes").click()
    page.get_by_label("Session").fill("it's $HOME \\")
    assert paste_curl(page, tmp_path)["answer"] == [0, 1, 1]
    (session,) = server.must("GET", "/rota/programs/notes/sessions")["sessions"]
    assert session["id"] == "it's $HOME \\"


def test_inputs_come_from_files(serve, page, tmp_path):
    def use(button, name):
        pick(page, button, tmp_path / name)
        expect(page.locator(".file:visible", has_text=name)).to_be_visible()

    def outputs(answer):
        return answer["a_out"], answer["b_out"]

    a, b = np.arange(6, dtype="f4").reshape(2, 3) / 4, np.int64([2**62 + 1, -5])
    np.save(tmp_path / "a.npy", a)
    np.savez(tmp_path / "it's both.npz", a=2 * a, b=b)
    (tmp_path / "b.json").write_text(f"{b.tolist()}\r\n", encoding="utf-8-sig")
    (tmp_path / "both.json").write_text(json.dumps({"a": (3 * a).tolist(), "b": [1, 2]}), "utf-16")
    page.goto(serve(echo(tmp_path, a="f32[2,3]", b="i64[2]"), HALVE).url)
    use("A file for a", "a.npy")
    use("A file for b", "b.json")
    assert (
        outputs(answer_of(page)) == outputs(paste_curl(page, tmp_path)) == (a.tolist(), b.tolist())
    )
    for name, expected in [
        ("it's both.npz", ((2 * a).tolist(), b.tolist())),
        ("both.json", ((3 * a).tolist(), [1, 2])),
    ]:
        use("Inputs from a file", name)
        assert outputs(answer_of(page)) == outputs(paste_curl(page, tmp_path)) == expected
    pick(page, "Inputs from a file", Path(__file__))
    expect(page.locator("#answer")).to_contain_text("it is not JSON, .npy or .npz")

    np.save(tmp_path / "x.npy", np.int32(10))
    page.get_by_role("link", name="halve").click()
    use("Inputs from a file", "x.npy")
    assert answer_of(page)["half"] == paste_curl(page, tmp_path)["half"] == 5


def test_a_file_goes_to_its_session(serve, page, tmp_path):
    server = serve()
    server.must("PUT", "/rota/programs/notes", notes())
    np.savez(tmp_path / "in.npz", x=4, ms=0)
    page.goto(server.url)
    page.get_by_label("Session").fill("a b&c")
    pick(page, "Inputs from a file", tmp_path / "in.npz")
    expect(page.locator("#body-file")).to_be_visible()
    assert answer_of(page)["answer"][0] == 4
    assert paste_curl(page, tmp_path)["answer"][0] == 44
    assert server.call("notes.peek", **request({"x": 0}, "a b&c"))["seen"] == 44


def test_npy_is_read_as_numpy_reads_it(serve, page):
    def convert(contents):
        script = """async (bytes) => {
            const { npyToJson } = await import("./npy.js");
            try { return npyToJson(new Uint8Array(bytes).buffer); }
            catch (error) { return `${error.name}: ${error.message}`; }
        }"""
        return page.evaluate(script, list(contents))

    def saved(array, version=None):
        np.lib.format.write_array(file := io.BytesIO(), array, version)
        return file.getvalue()

    page.goto(serve().url)
    cube = np.arange(-12, 12).reshape(2, 3, 4)
    for kind in ["?", "i1", "<i2", ">i4", "i8", "u1", "u2", "u4", ">u8", "f2", ">f4", "f8"]:
        for array in (cube.astype(kind), cube.astype(kind).T):
            assert json.loads(convert(saved(array))) == array.tolist()
    assert convert(saved(np.float16([np.nan, -np.inf, -0.0, 2**-24]), (2, 0))) == (
        '["NaN","-Infinity",-0.0,5.960464477539063e-8]'
    )
    assert convert(saved(np.array(np.complex64(1 - 2j)))) == "[1,-2]"
    assert convert(saved(np.array(["a"]))) == "SyntaxError: it must hold numbers or booleans"
    whole = saved(np.int32([1, 2]))
    assert all(convert(whole[:size]).startswith("SyntaxError") for size in (0, 7, 11, 40, 135))


def test_the_time_by_line_follows_the_calls(serve, page):
    server = serve(HALVE)
    page.goto(server.url)
    page.locator("#profile").scroll_into_view_if_needed()
    expect(page.locator("#profile-note")).to_contain_text("No call has been timed yet")
    server.call("halve", x=2)
    expect(page.locator("#lines code")).to_have_text(["kernel halve"])

    lines = [
        {"file": "<b>.py", "line": n, "seconds": 13 - n, "is_estimate": n == 2}
        for n in range(1, 13)
    ]
    profile = {"tasks": 2, "seconds": 100, "lines": lines, "steps": [], "note": ""}
    page.route("**/profile", lambda route: route.fulfill(json=profile))
    rows = page.locator("#lines li")
    expect(rows.nth(1)).to_have_text("<b>.py:2" + "5.5 s" + "~11.0%")
    expect(rows.last).to_have_text("all the rest" + "14 s" + "28.0%")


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
