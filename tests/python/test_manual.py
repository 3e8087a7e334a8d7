"""The manual: its samples run as they are written, its links lead somewhere, its index is whole.

The samples of some pages run beside the tests of their subjects.
"""

import json
import re
import subprocess
import sys
from urllib.parse import unquote

import numpy as np
import pytest

import rota
from helpers import BUILD, ROOT, build, command
from pages import FENCED, PAGES, Shell, blocks, exchanges, matches, read, section

REFERENCE = "docs/reference.md"


@pytest.fixture
def shell(tmp_path_factory):
    started = Shell(tmp_path_factory.mktemp("m"))
    yield started
    started.close()


def test_the_readme(shell):
    shell.follow("README.md")
    (shell.home / "main.c").write_text("""
        #include "pi.h"
        int main(void) {
            pi_instance pi;
            pi_main_outputs result;
            return pi_load(&pi, "pi.rota", NULL, NULL) ||
                   pi_main(&pi, &(pi_main_inputs){.error = 4}, &result, NULL, NULL) ||
                   result.out != 8;
        }""")
    library = f"-Iinclude -L{BUILD} -Wl,-rpath,{BUILD} -lrota"
    assert shell.run(f"cc -Wall -Werror main.c {library} && ./a.out") == (0, "")


def test_the_tutorial(shell):
    shell.follow("docs/tutorial.md")
    assert shell.run("jobs -pr") == (0, "")


def test_the_page_on_typed_headers(shell):
    shell.follow("docs/typed-c.md")


def test_the_page_on_debugging(shell):
    shell.follow("docs/debugging.md")


def test_the_page_on_the_server(shell):
    shell.follow("docs/server.md")
    assert shell.run("rota start countdown")[0] == 0
    shell.follow("docs/protocol.md")
    (script,) = blocks("docs/server.md", "python")
    subprocess.check_call([sys.executable, "-c", shell.with_ports(script)])


def test_the_page_on_deploying(shell):
    shell.replay(blocks("docs/deploy.md", "console")[0])
    assert shell.run("kill %1 && wait")[0] == 0
    (shell.home / "rota.yaml").write_text(blocks("docs/deploy.md", "yaml")[0])
    shell.replay("$ rota serve --config rota.yaml &\nServing on http://127.0.0.1:8000\n")
    shell.replay("$ rota ps\n...timer...\n")


def test_the_page_on_grpc(shell):
    shell.follow("docs/grpc.md")
    script = "\n".join(blocks("docs/grpc.md", "python"))
    subprocess.check_call([sys.executable, "-c", shell.with_ports(script)])


def test_the_page_on_the_servers_commands(shell):
    shell.replay(blocks("docs/server-commands.md", "console")[0])


def test_the_page_on_monitoring(shell):
    shell.replay(blocks("docs/monitoring.md", "console")[0])


def test_the_page_on_export_and_that_on_the_command_line(shell, monkeypatch):
    monkeypatch.chdir(shell.home)
    exec("\n".join(blocks("docs/export.md", "python")), {})
    exec(blocks("docs/batching.md", "python")[0], {})  # makes root.rota

    ((line, shown),) = exchanges(blocks("docs/command-line.md", "console")[0])
    status, output = shell.run(f"{line} 2>&1")
    assert status == 1 and matches(shown, output)

    x, y = np.float32([1, 2]), np.float32([5, 3])
    rota.export(lambda x, y: x - y, x, y, path="f.rota")
    for name, array in {"x": x, "y": y, "weights": y}.items():
        np.save(name, array)
    np.savez("all", y=y, x=x)
    (lines,) = blocks("docs/command-line.md", "sh")
    assert shell.run(lines) == (0, '{"out": [-4.0, -1.0]}\n' * 2)
    assert np.load("results/out.npy").tolist() == [-4, -1]


def test_the_page_on_modules(shell, monkeypatch):
    page = "docs/modules.md"
    monkeypatch.chdir(shell.home)
    exec("\n".join(blocks(page, "python")), {})
    assert shell.run(blocks(page, "sh")[0].strip())[0] == 0
    (shell.home / "main.c").write_text(blocks(page, "c")[0])
    library = f"-I{ROOT}/include -L{BUILD} -Wl,-rpath,{BUILD} -lrota"
    assert shell.run(f"cc -Wall -Werror main.c {library} && ./a.out") == (0, "13\n")
    shell.follow(page)


def test_the_first_c_kernel(shell):
    page = "docs/c-kernels.md"
    path = build(shell.home / "twice", blocks(page, "c")[0], json.loads(blocks(page, "json")[0]))
    assert rota.load(path)(np.arange(1024)).tolist() == list(range(0, 2048, 2))
    status, output = shell.run(f"{blocks(page, 'sh')[0].strip()} --calls 1")
    assert status == 0 and "median" in output


def test_the_page_on_parameters_from_the_command(shell, monkeypatch):
    monkeypatch.chdir(shell.home)
    exec("\n".join(blocks("docs/modules.md", "python")[:2]), {})
    shell.replay(blocks("docs/command-line.md", "console")[1])


@pytest.mark.parametrize(("title", "name"), [("Sizes", "centre"), ("Modules", "smooth")])
def test_c_kernels_with_sizes_and_as_modules(shell, title, name):
    samples = dict(FENCED.findall(section("docs/c-kernels.md", title)))
    path = build(shell.home / name, samples["c"], json.loads(samples["json"]))
    path.rename(shell.home / f"{name}.rota")
    shell.replay(samples["console"])


def run_c(directory, *pieces):
    """Each piece is a block of statements in `main`, after any function that it begins with."""
    text, function = "\n".join(pieces), re.compile(r"^static .*?^}\n", re.DOTALL | re.MULTILINE)
    functions, statements = "".join(function.findall(text)), function.sub("", text)
    headers = "#include <assert.h>\n#include <rota/rota.h>\n#include <stdio.h>\n"
    main = f"int main(void) {{\nrota_error error = {{0}};\n{statements}\nreturn error.status;\n}}"
    (directory / "main.c").write_text(headers + functions + main)
    library = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lrota"]
    subprocess.check_call(["cc", "-Wall", "-Werror", "main.c", *library], cwd=directory)
    return subprocess.run(directory / "a.out", check=True, capture_output=True, timeout=60).stderr


AN_INSTANCE = f"""
    rota_program *program;
    rota_instance *instance;
    assert(!rota_program_load("{BUILD}/tests/c/halve.rota", &program, &error));
    assert(!rota_instance_create(program, NULL, &instance, &error));
    const rota_entry *entry = rota_program_find_entry(program, "main");
    int32_t x = 8, half = 0;
    rota_tensor inputs[] = {{ROTA_SCALAR(ROTA_I32, &x)}}, output = ROTA_SCALAR(ROTA_I32, &half);
"""


def test_the_fragments_on_the_c_api(tmp_path):
    call, dispatch = blocks("docs/c-api.md", "c")
    run_c(
        tmp_path,
        AN_INSTANCE + "rota_tensor *outputs = &output; size_t input_count = 1, output_count = 1;",
        call.replace("rota_after(1000000)", "rota_after(60000000000)"),
        "assert(half == 4); enum { rows = 3 }; float data[rows * 1024] = {[3000] = 21};",
        "size_t size = sizeof data;",
        dispatch,
        "assert(data[3000] == 42); rota_pool_destroy(pool);",
    )


def test_the_fragments_on_timelines(tmp_path):
    basics, callback, waiter, submission = blocks("docs/timelines.md", "c")
    complaints = run_c(
        tmp_path,
        basics,
        "rota_waiter *waiter;",
        waiter,
        callback,
        'rota_timeline_fail(t, ROTA_FAILED, "no route"); rota_waiter_destroy(waiter);',
        AN_INSTANCE + "rota_timeline *uploads, *results;",
        "rota_timeline_create(0, NULL, &uploads, &error);",
        "rota_timeline_create(0, NULL, &results, &error);",
        submission,
        "assert(half == 4);",
    )
    assert complaints == b"upload: no route\n"


def commands():
    return re.findall(r"^  (\w+) +[A-Z]", command("--help"), re.MULTILINE)


def test_every_command_and_option_in_the_pages_exists():
    """Also in samples that cannot run here, such as those of a fleet of real machines."""
    options = {name: re.findall(r"--[\w-]+", command(name, "--help")) for name in commands()}
    uses = [
        (page, name, option)
        for page in PAGES
        for name, rest in re.findall(
            r"(?:`|^|\$ |&& )rota ([a-z]+)((?:(?!&&)[^`#|\n])*)", read(page), re.MULTILINE
        )
        for option in ["--help", *re.findall(r"(?<= )--[\w-]+", rest)]
    ]
    assert ("docs/fleet.md", "serve", "--peer-host") in uses
    assert [use for use in uses if use[2] not in options.get(use[1], [])] == []


def anchors(text):
    titles = re.findall(r"^#+ (.*)", FENCED.sub("", text), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def links(page):
    """The file and the anchor of each link within the project."""
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", read(page)))
    for target in re.findall(r"\]\((?!\w+://)([^)]*)\)", prose):
        path, _, anchor = unquote(target).partition("#")
        yield ((ROOT / page).parent / path if path else ROOT / page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    assert [
        (path, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path.read_text()))
    ] == []


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links("README.md")}
    assert [page for page in PAGES[1:] if (ROOT / page).resolve() not in linked] == []


def listed(title, pattern):
    return sorted(re.findall(f"`({pattern})`", section(REFERENCE, title)))


def test_the_reference_has_every_c_function_under_its_header():
    declared = {
        header.name: sorted(
            re.findall(r"(?:ROTA_API|inline) [^(]*?(rota_\w+)\(", header.read_text())
        )
        for header in (ROOT / "include/rota").iterdir()
        if header.name != "rota.h"
    }
    declared["rota.hpp"] = []  # it has no C function
    declared["portable.h"] = []  # its functions are only there for its macros
    rows = section(REFERENCE, "C").split("\n| [")[1:]
    assert {
        row.partition("]")[0]: sorted(re.findall(r"`(rota_\w+)`", row)) for row in rows
    } == declared


def test_the_reference_has_every_python_name():
    names = [f"rota.{name}" for name in rota.__all__] + [
        f"{kind.__name__}.{member}"
        for kind, base in [
            (rota.Port, tuple),
            (rota.Program, object),
            (rota.BoundEntry, object),
            (rota.Session, rota.Program),
            (rota.Resident, rota.Program),
            (rota.Show, object),
        ]
        for member in dir(kind)
        if not member.startswith("_") and not hasattr(base, member)
    ]
    assert listed("Python", r"\w+\.\w+") == sorted(names)


def test_the_reference_has_every_command():
    assert listed("Commands", r"rota \w+") == sorted(f"rota {name}" for name in commands())


def test_the_reference_has_every_route():
    routes = [
        f"{method.upper()} {path.replace('{name}', 'NAME')}"
        for path, methods in json.loads(read("docs/openapi.json"))["paths"].items()
        for method in methods
        if method != "parameters"
    ]
    assert listed("Routes", r"[A-Z]+ /\S*") == sorted(routes)


def test_the_reference_has_every_environment_variable():
    sources = [*(ROOT / "src").rglob("*.c"), *(ROOT / "python").rglob("*.py")]
    named = {name for path in sources for name in re.findall(r'"(ROTA_\w+)"', path.read_text())}
    assert listed("Environment", r"ROTA_\w+") == sorted(named)
