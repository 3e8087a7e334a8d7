"""The server's config file."""

import json
import shutil

import pytest

from helpers import command
from serving import COUNTDOWN, HALVE, until

CONFIG = """\
# Paths start from this file.
paths: [models]
allow-host:
  - one.example
  - two.example
max-body: 64Ki
queue: 32
threads: 1
programs:
  halve:
    queue: 8
    durable: no
    threads: 2
  other:
    path: countdown.rota
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "models").mkdir()
    shutil.copy(HALVE, tmp_path / "models")
    shutil.copy(COUNTDOWN, tmp_path)
    (tmp_path / "rota.yaml").write_text(CONFIG)
    return tmp_path / "rota.yaml"


def settings(server):
    programs = server.must("POST", "/v2/repository/index")
    return {each["name"]: server.program(each["name"])["settings"] for each in programs}


@pytest.mark.parametrize(
    "saved",
    [CONFIG.encode(), CONFIG.replace("\n", "\r\n").encode("utf-8-sig"), CONFIG.encode("utf-16")],
    ids=["plain", "windows", "utf-16"],
)
def test_it_has_options_and_settings_and_flags_override_it(serve, config, saved):
    config.write_bytes(saved)
    server = serve("--config", config, "--threads=3")
    assert settings(server) == {
        "halve": {"queue": "8", "durable": "false", "threads": "3"},
        "other": {"queue": "32", "threads": "3"},
    }
    assert server.ask("GET", "/v2", headers={"Host": "two.example"})[0] == 200
    assert server.ask("POST", "/v2/models/halve/generate", " " * (2**16 + 1))[0] == 413


def test_a_setting_that_is_taken_out_goes_back_to_its_default(serve, config):
    server = serve("--config", config)
    server.must("PUT", "/rota/programs/sent?batch=2", HALVE.read_bytes())
    server.must("POST", "/v2/repository/models/halve/load", {"parameters": {"threads": "4"}})
    server.stop()
    shorter = {"paths": "models", "programs": {"halve": None, "sent": {"linger": 0.5}}}
    config.write_text(json.dumps(shorter, indent="\t"))
    now = settings(serve("--config", config))
    assert now["halve"] == {"threads": "4"} and now["sent"] == {"batch": "2", "linger": "0.5"}


def test_an_uploaded_programs_settings_go_with_its_section(serve, config):
    server = serve()
    server.must("PUT", "/rota/programs/sent?batch=2", HALVE.read_bytes())
    server.stop()
    config.write_text("programs:\n  sent:\n    durable: false\n")
    server = serve("--config", config)
    assert settings(server)["sent"] == {"batch": "2", "durable": "false"}
    server.stop()
    config.write_text("paths: models\nqueue: 3\n")
    assert settings(serve("--config", config))["sent"] == {"batch": "2"}


def test_a_section_waits_for_its_program_only_when_watching(serve, config):
    config.write_text("paths: models\nwatch-interval: 0.01\nprograms:\n  later:\n    queue: 3\n")
    said = command(
        "serve", "--config", config, "--port=0", "--state-dir", serve.home / "state", status=1
    )
    assert 'a section for "later", but no such program' in said
    server = serve("--config", config, "--watch")
    shutil.copy(HALVE, config.parent / "models/later.rota")
    until(lambda: server.ask("GET", "/v2/models/later/ready")[0] == 200)
    assert server.program("later")["settings"] == {"queue": "3"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("port: 1\nprot: 2", 'line 2: unknown key "prot"'),
        ("State_Dir: x", 'line 1: unknown key "State_Dir": it is spelled "state-dir"'),
        ("config: other.yaml", 'line 1: unknown key "config"'),
        ("programs:\n  a:\n    qeue: 1", 'line 3: unknown key "qeue"'),
        ("programs:\n  a:\n    port: 1", 'line 3: "port" is the server\'s option'),
        ("programs:\n  a:\n    queue: 0", "line 3: queue needs a whole number from 1"),
        ("programs:\n  a/b:", "line 2: a program's name has"),
        ("programs: [a.rota]", 'line 1: "programs" has a section for each name'),
        ("\n\nport: 70000", "line 3: port needs a whole number from 0 to 65535"),
        ("lease: 3", "line 1: lease goes with --etcd"),
        ("port: 1\nport: 2", 'line 2: the key "port" is given twice'),
        ("host:", "line 1: host needs a value"),
        ("port: [1]", "line 1: port takes one value, not a list"),
        ("watch: maybe", 'line 1: watch must be true or false, not "maybe"'),
        ("session-idle: 10 minutes", "line 1: session-idle needs a number"),
        ("state-dir: ~/state", 'line 1: only a shell knows "~"'),
        ('host: "a\\0b"', "line 1: a text has a NUL"),
        ("port = 1", "line 1: the file is YAML or JSON"),
        ("programs:\n\ta:", "indent with spaces, not tabs"),
        ("port:\xa01", "it has a no-break space"),
        ("port: &a 1\nqueue: *a", "line 2: aliases are not read"),
        ("port: 1\n---\nport: 2", "line 3: a second document"),
        ("\nhost: \udce9", "line 2: it is not text in UTF-8"),
        pytest.param("paths: " + "[" * 100_000, "line 1: paths takes one value", id="deep"),
        pytest.param("#" * (2**20 + 1), "past the limit of 1048576 bytes", id="large"),
    ],
)
def test_a_mistake_is_refused_by_name_and_line(tmp_path, text, message):
    (tmp_path / "rota.yaml").write_bytes(text.encode(errors="surrogateescape"))
    said = command("serve", "--config", "rota.yaml", "--state-dir=state", cwd=tmp_path, status=2)
    assert said.startswith("rota: rota.yaml") and message in said
