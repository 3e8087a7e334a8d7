"""docs/openapi.json against the server's table of routes, and against its replies."""

import json
import re
import time

import pytest

from fleets import STRIPES
from helpers import ROOT, build
from notes import notes, request
from serving import COUNTDOWN, HALVE, until

API = json.loads((ROOT / "docs/openapi.json").read_text())
OPERATIONS = {
    (method.upper(), path): operation
    for path, item in API["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}
FLEET_OPERATIONS = {key for key in OPERATIONS if re.search("/fleet|/placement", key[1])}
SECURITY = {"ANYONE": [], "USERS": [{}, {"token": []}], "THE_OWNER": [{"token": []}]}
SECURITY |= {"PROBES": SECURITY["ANYONE"], "MONITORS": SECURITY["USERS"]}
TYPES = {
    "object": [dict],
    "array": [list],
    "string": [str],
    "integer": [int],
    "number": [int, float],
    "boolean": [bool],
    "null": [type(None)],
}


def follow(reference):
    found = API
    for key in reference.split("/")[1:]:
        found = found[key]
    return found


def resolve(node):
    return follow(node["$ref"]) if "$ref" in node else node


def faults(value, schema, at="body"):
    """Stricter than JSON Schema: a field that is not documented is a fault too."""
    schema = resolve(schema)
    if "anyOf" in schema:
        return min((faults(value, each, at) for each in schema["anyOf"]), key=len)
    names = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    is_typed = any(type(value) in TYPES[name] for name in names)
    if not is_typed or value not in schema.get("enum", [value]):
        return [f"{at} is {value!r}"]
    if value is None:
        return []
    found = [f"{at} lacks {key}" for key in schema.get("required", []) if key not in value]
    for item in value if "items" in schema else []:
        found += faults(item, schema["items"], f"{at}[]")
    others = schema.get("additionalProperties", "properties" not in schema)
    for key, item in value.items() if isinstance(value, dict) else []:
        inner = schema.get("properties", {}).get(key, others)
        if inner is False:
            found.append(f"{at}.{key} is not documented")
        elif inner is not True:
            found += faults(item, inner, f"{at}.{key}")
    return found


def counter(directory, step):
    source = f"""
        #include <rota/kernel.h>
        const char *count(const rota_kernel_frame *frame) {{
            *(int32_t *)frame->args[0].data = *(int32_t *)frame->args[1].data += {step};
            return 0;
        }}"""
    description = {
        "outputs": [{"name": "now", "type": "i32[]"}],
        "state": [{"name": "total", "type": "i32[]"}],
        "steps": [{"op": "kernel", "kernel": "count", "outputs": ["now", "total"]}],
    }
    return build(directory / f"counter{step}", source, description).read_bytes()


def test_routes_and_their_access_are_those_of_the_server():
    source = (ROOT / "src/server/routes.c").read_text()
    rows = re.findall(r'\{"(\w+)",\s+"([^"]+)",\s+FOR_(\w+),', source)
    assert len(rows) == len(re.findall(r"\bhandle_\w+\}", source))
    assert {key: each.get("security", API["security"]) for key, each in OPERATIONS.items()} == {
        (method, "/" + re.sub("[*@]", "{name}", pattern)): SECURITY[level]
        for method, pattern, level in rows
    }


def test_settings_are_those_of_the_server():
    names = re.findall(r'"([a-z-]+)", "[A-Za-z|]+",', (ROOT / "src/service/settings.h").read_text())
    assert list(API["components"]["schemas"]["Settings"]["properties"]) == names


def test_references_lead_somewhere():
    for reference in re.findall(r'"\$ref": "([^"]+)"', json.dumps(API)):
        assert follow(reference)


@pytest.mark.parametrize("body", [{}, {"error": 1}, {"error": "", "more": 1}, []])
def test_the_check_finds_a_wrong_reply(body):
    assert faults(body, {"$ref": "#/components/schemas/Error"})


def asker(server, seen):
    """Asks, checks both bodies against the document, and notes the route in `seen`."""

    def ask(method, path, name="halve", body=None, query="", status=200):
        operation = OPERATIONS[method, path]
        if isinstance(body, dict):
            content = resolve(operation["requestBody"])["content"]
            assert not faults(body, content["application/json"]["schema"])
        code, reply = server.ask(method, path.format(name=name) + query, body)
        assert code == status, reply
        responses = operation["responses"]
        content = resolve(responses.get(str(code), responses["default"]))["content"]
        if isinstance(reply, bytes):
            assert set(content) != {"application/json"}
        elif "*/*" not in content:
            assert not faults(reply, content["application/json"]["schema"]), (method, path)
        seen.add((method, path))
        return reply

    return ask


def test_every_route_replies_as_documented(serve, tmp_path):
    server, seen = serve(HALVE, COUNTDOWN), set()
    ask = asker(server, seen)
    model, program = "/v2/models/{name}", "/rota/programs/{name}"
    rows = {"id": "a", "inputs": [{"name": "x", "datatype": "INT32", "shape": [2], "data": [4, 8]}]}
    ask("POST", f"{model}/infer", body=rows)
    ask("POST", f"{model}/generate", body={"x": 4, "parameters": {"priority": 1}})
    ask("POST", f"{model}/generate", body={"x": 3}, status=500)
    events = ask("POST", f"{model}/generate_stream", "countdown", {"start": 2}).split(b"data: ")[1:]
    assert len(events) == 2
    assert not faults(json.loads(events[0]), {"$ref": "#/components/schemas/PlainAnswer"})
    for path in ["", "/ready", "/config", "/stats"]:
        ask("GET", model + path)
    for path in ["/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/stats", "/metrics"]:
        ask("GET", path)
    ask("GET", "/{name}", "openapi.json")
    ask("GET", f"{program}/trace")
    ask("GET", f"{program}/profile")
    ask("GET", program, "absent", status=404)

    ask("PUT", program, "counter", counter(tmp_path, 1))
    ask("PUT", program, "counter", counter(tmp_path, 2), "?rate=100")
    ask("PUT", f"{program}/inputs", "counter", {})
    ask("PUT", f"{program}/state", "counter", ask("GET", f"{program}/state", "counter"))
    ask("POST", f"{model}/generate", "counter", {})
    until = time.monotonic() + 30
    while server.ask("GET", "/rota/programs/counter/latest")[0] == 404 and time.monotonic() < until:
        time.sleep(0.01)
    ask("GET", f"{program}/latest", "counter")
    for action in ["rollback", "reset", "start", "stop"]:
        ask("POST", f"{program}/{action}", "counter")
    ask("GET", f"{model}/ready", "counter", status=400)
    ask("GET", program, "counter")

    ask("PUT", program, "notes", notes())
    ask("POST", f"{model}/generate", "notes.spell", request({"xs": [1]}, "a", start=True))
    ask("GET", f"{model}/config", "notes.append")
    ask("PUT", f"{program}/params", "notes", ask("GET", f"{program}/params", "notes"))
    ask("PUT", f"{program}/state", "notes", {"tag": 1}, "?session=a")
    assert ask("GET", f"{program}/sessions", "notes")["sessions"]
    ask("DELETE", f"{program}/sessions", "notes", query="?session=a")
    ask("GET", "/rota/programs")
    ask("POST", "/v2/repository/models/{name}/unload")
    ask("POST", "/v2/repository/index", body={"ready": False})
    ask("POST", "/v2/repository/models/{name}/load", body={"parameters": {"queue": "8"}})
    ask("DELETE", program)
    assert seen == set(OPERATIONS) - FLEET_OPERATIONS
    for method, path in FLEET_OPERATIONS:
        assert "in no fleet" in ask(method, path, status=404)["error"]


def test_a_fleet_replies_as_documented(fleet):
    a, b = fleet.form(2, STRIPES, HALVE, "--alone=run")
    seen = set()
    ask = asker(a, seen)
    program, generate = "/rota/programs/{name}", "/v2/models/{name}/generate"
    assert ask("GET", f"{program}/placement", "stripes")["frame"] is None
    ask("PUT", f"{program}/placement", "stripes", {"mode": "pin", "spec": 0, "from": "b"})
    ask("PUT", f"{program}/placement", "stripes", {"mode": "split", "spec": "a,b"})
    once = {"rise": 1, "parameters": {"client_id": "me", "sequence_number": 1}}
    ask("POST", generate, "stripes", once)
    until(lambda: ask("GET", f"{program}/placement", "stripes")["frame"])
    assert ask("GET", f"{program}/latest", "stripes")["parameters"]["machines"] == "0,0,1,1"
    overview = ask("GET", "/rota/programs")
    assert overview["server"]["in_fleet"]
    assert {each["role"] for each in overview["programs"]} == {"owner", None}

    b.stop()
    until(lambda: ask("GET", "/rota/fleet")["placements"][0]["left_out"])
    assert "parameters" not in ask("POST", generate, "stripes", {"rise": 1})
    ask("DELETE", "/rota/fleet/machines/{name}", "b", status=400)  # the placement names it
    ask("PUT", f"{program}/placement", "stripes", {"mode": "local"})
    ask("DELETE", "/rota/fleet/machines/{name}", "b")
    assert seen >= FLEET_OPERATIONS

    b = fleet.start(1)
    ask("PUT", f"{program}/placement", "stripes", {"mode": "pin", "spec": "b", "from": "a"})
    fleet.etcd.kill(), b.kill()
    assert ask("POST", generate, "stripes", {"rise": 1})["parameters"] == {"provisional": True}
