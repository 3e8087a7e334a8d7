"""The dashboard of a fleet's machine, in Chromium."""

from re import compile as pattern

import pytest
from playwright.sync_api import expect

from fleets import STRIPES, journal
from helpers import build
from serving import HALVE, until
from test_dashboard import browser, page  # noqa: F401

# ruff: noqa: F811 (the imported fixtures are used as arguments)


def bands(directory):
    """A grey picture of four parts, which is cheap to draw."""
    source = """
        #include <string.h>
        const char *tick(const rota_kernel_frame *frame) {
            ++*(int *)frame->args[1].data;
            return 0;
        }
        const char *fill(const rota_kernel_frame *frame) {
            memset(frame->args[2].data, *(const int *)frame->args[1].data, frame->args[2].size);
            return 0;
        }"""
    tick = {"op": "kernel", "kernel": "tick", "inputs": ["x"], "outputs": ["level"]}
    fill = {"op": "kernel", "kernel": "fill", "inputs": ["index", "level"], "outputs": ["picture"]}
    description = {
        "parts": 4,
        "place": "split",
        "state": [{"name": "level", "type": "i32[]"}],
        "entries": [
            {"name": "advance", "inputs": [{"name": "x", "type": "i32[]"}], "steps": [tick]},
            {
                "name": "part",
                "inputs": [{"name": "index", "type": "i32[]"}],
                "outputs": [{"name": "picture", "type": "u8[8,16]"}],
                "steps": [fill],
            },
        ],
    }
    return build(directory / "bands", source, description).rename(directory / "bands.rota")


def fact(page, term):
    return page.locator(f"#placement dt:text-is('{term}') + dd")


def place(page, mode, machine=None, spec=None):
    page.get_by_label("Change to").select_option(mode)
    if machine:
        page.locator("select[name=machine]").select_option(machine)
    if spec is not None:
        page.get_by_label("Spec").fill(spec)
    page.get_by_role("button", name="Place").click()


def enter(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Connect").click()


def token_of(server):
    return server.owner["Authorization"].split()[1]


def test_a_lone_server_shows_nothing_of_a_fleet(serve, page, tmp_path):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(serve(bands(tmp_path), "--rate=20").url)
    expect(page.locator("#frame")).to_have_text(pattern(r"frame [1-9]"))
    for part in (
        "#fleet",
        "#placement",
        "#only-local",
        "#provisional",
        ".switch:has(#outline-switch)",
    ):
        expect(page.locator(part)).to_be_hidden()
    expect(page.locator("#outlines div")).to_have_count(0)
    assert not any(url.endswith("rota/fleet") for url in asked)


def test_machines_leave_and_the_last_one_runs_alone(fleet, page):
    a, b, c = fleet.form(3, STRIPES, "--rate=20")
    a.place("stripes", "split")
    page.goto(b.url)
    machines = page.locator("#machines li")
    expect(machines.locator(".badge")).to_have_text(["a", "b", "c"])
    expect(machines).to_contain_text(["number 0 · leader", "number 1 · this one", "number 2"])
    links = machines.get_by_role("link")
    assert [link.get_attribute("href") for link in links.all()] == [a.url, c.url]
    expect(page.locator("#etcd")).to_have_text("etcd connected")
    expect(fact(page, "This machine")).to_have_text("follower")
    expect(fact(page, "Parts")).to_have_text("a2 b1 c1")
    expect(fact(page, "First part to last")).to_have_text(pattern(r"^\d"))
    expect(page.locator("#provisional")).to_be_hidden()

    c.must("POST", "/rota/programs/stripes/stop")
    expect(page.locator("#left-out")).to_have_text("c is left out: the program is stopped")
    c.stop()
    expect(machines.locator(".state")).to_have_text(["reachable", "reachable", "away"])

    fleet.etcd.kill()
    a.kill()
    expect(page.locator("#etcd")).to_have_text("etcd not connected")
    expect(page.locator("#etcd-reason")).to_be_visible()
    expect(machines.first.locator(".state")).to_have_text("unreachable")
    expect(page.get_by_role("alert")).to_contain_text("Running alone")


def test_the_owner_places_what_may_be_placed(fleet, page, tmp_path):
    a, b = fleet.form(2, HALVE, STRIPES, journal(tmp_path))
    page.goto(a.url)
    expect(page.get_by_text("This program only runs locally")).to_be_visible()
    expect(page.locator("#placing")).to_be_hidden()
    page.get_by_role("link", name="journal").click()
    modes = page.locator("select[name=mode] option")
    expect(modes).to_have_text(["local", "pin"])

    place(page, "pin", machine="b")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#placing-refusal")).to_contain_text("token")
    place(page, "pin", machine="b")
    enter(page, "wrong")
    expect(page.get_by_text("The server refused that token.")).to_be_visible()
    a.call("journal", x=1)
    expect(page.locator("#figures dt:text-is('Calls') + dd")).to_have_text("1")
    enter(page, token_of(a))
    expect(page.locator("#placing-refusal")).to_contain_text("would replace the state on a")
    page.get_by_label("Keep the copy on").select_option("a")
    place(page, "pin", machine="b")
    expect(page.locator("#placing-outcome")).to_have_text("Placed.")
    assert b.call("journal", x=1)["answer"] == [2, 2]
    expect(fact(page, "Owner")).to_have_text("b")
    expect(fact(page, "This machine")).to_have_text("mirror")
    expect(fact(page, "Epoch")).to_have_text(f"{b.placement('journal')['epoch']:,}")
    place(page, "local")
    expect(fact(page, "Mode")).to_have_text("local")

    page.get_by_role("link", name="stripes").click()
    expect(modes).to_have_text(["local", "pin", "split"])
    place(page, "split", spec="<img src=x>")
    expect(page.locator("#placing-refusal")).to_contain_text("<img src=x>")
    expect(page.locator("main img")).to_have_count(0)
    for spec, parts in [("b:3,a:1", "b3 a1"), ("", "a2 b2")]:
        place(page, "split", spec=spec)
        expect(fact(page, "Parts")).to_have_text(parts)
    place(page, "split", spec="auto")
    expect(fact(page, "Mode")).to_have_text("split auto")

    b.stop()
    expect(fact(page, "Parts")).to_have_text("a4")
    expect(page.locator("#provisional")).to_be_hidden()


def test_a_token_for_requests_goes_on_working_while_the_owners_is_asked_for(fleet, page, tmp_path):
    (tmp_path / "token").write_text("only-good-for-requests")
    [a] = fleet.form(1, STRIPES, "--request-token-file", tmp_path / "token")
    page.goto(a.url)
    enter(page, "only-good-for-requests")
    place(page, "pin")
    enter(page, "wrong")
    expect(page.get_by_text("The server refused that token.")).to_be_visible()
    with page.expect_response("**/rota/fleet") as polled:
        pass
    assert polled.value.ok
    enter(page, token_of(a))
    expect(fact(page, "Mode")).to_have_text("pin")


def test_outlines_follow_the_frame_and_cover_its_parts(fleet, page, tmp_path):
    a, b, c = fleet.form(3, bands(tmp_path), "--rate=20")
    page.goto(b.url)
    parts = page.locator("#outlines div")
    expect(parts).to_have_text(["b", "", "", ""])
    a.place("bands", "split", "2,0,0,1")
    expect(parts).to_have_text(["c", "a", "", "b"])

    def colours(nodes):
        return nodes.evaluate_all("all => all.map(n => n.style.getPropertyValue('--machine'))")

    of_a, of_b, of_c = colours(page.locator("#machines li"))
    assert colours(parts) == [of_c, of_a, of_a, of_b] and len({of_a, of_b, of_c}) == 3
    canvas, third = page.locator("#picture").bounding_box(), parts.nth(2).bounding_box()
    width, height = canvas["height"] / 2, canvas["height"] / 4  # the picture is 16 by 32
    x, y = canvas["x"] + (canvas["width"] - width) / 2, canvas["y"] + 2 * height
    assert third == pytest.approx({"x": x, "y": y, "width": width, "height": height}, abs=1)

    page.get_by_label("Outlines").uncheck()
    expect(parts.first).to_be_hidden()
    page.get_by_label("Outlines").check()
    expect(parts.first).to_be_visible()

    # A stopped machine keeps its last frame, while the placement moves on.
    b.must("POST", "/rota/programs/bands/stop")
    until(lambda: 1 not in c.placement("bands")["renderers"])
    expect(page.locator("#left-out")).to_contain_text("b is left out")
    expect(parts).to_have_text(["c", "a", "", "b"])


def test_what_other_machines_say_stays_text(fleet, page):
    def spoil(route):
        described = a.fleet()
        described["machines"][1].update(
            name="<img src=x>", reachable=False, reason="<img src=y>", url="javascript:1//http://"
        )
        route.fulfill(json=described)

    a, _ = fleet.form(2)
    page.route("**/rota/fleet", spoil)
    page.goto(a.url)
    expect(page.locator("#machines li").last).to_have_text(
        "<img src=x>number 1unreachable<img src=y>"
    )
    expect(page.locator("#machines a, main img")).to_have_count(0)
