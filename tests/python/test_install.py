"""What `cmake --install` and the Debian package give."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import rota
from helpers import BUILD, ROOT
from outsiders import build_with_cmake, build_with_pkg_config, run, worker_of
from serving import HALVE

SERVER_HEADERS = ["event2/event.h", "openssl/ssl.h", "curl/curl.h", "zmq.h", "curses.h"]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    if not shutil.which("dpkg"):
        pytest.skip("this machine has no dpkg")
    directory = tmp_path_factory.mktemp("deb")
    run(ROOT / "scripts/deb", directory)
    (path,) = directory.iterdir()
    return path


@pytest.fixture(scope="module", params=["cmake", pytest.param("deb", marks=pytest.mark.long)])
def prefix(request, tmp_path_factory):
    """An installed tree, in another place than the one that it was made for."""
    directory = tmp_path_factory.mktemp("installed")
    if request.param == "deb":
        run("dpkg-deb", "--extract", request.getfixturevalue("package"), directory)
    else:
        run("cmake", "--install", BUILD, "--prefix", directory / "usr")
    return (directory / "usr").rename(directory / "moved")


@pytest.fixture(scope="module")
def options(prefix):
    """Each command's long options, as its help has them."""
    command = prefix / "bin/rota"
    found = {
        name: re.findall(r"^ +(?:-\w, )?(--[\w-]+)", run(command, name, "--help"), re.M)
        for name in re.findall(r"^  ([a-z]\S*) ", run(command, "--help"), re.M)
    }
    assert "--output" in found["run"] and "--etcd-password-file" in found["serve"]
    return found


def needed_by(path):
    return set(re.findall(r"NEEDED.*\[lib([^.]+)", run("readelf", "-d", path)))


@pytest.mark.parametrize("language", ["C", "CXX"])
@pytest.mark.parametrize("tool", ["cmake", "pkg-config"])
@pytest.mark.parametrize("is_static", [False, True], ids=["shared", "static"])
def test_an_outside_project_builds_and_runs(prefix, tmp_path, language, tool, is_static):
    if tool == "cmake":
        target = "rota::rota_static" if is_static else "rota::rota"
        host = build_with_cmake(tmp_path, prefix, language, target)
    else:
        host = build_with_pkg_config(tmp_path, prefix, language, is_static)
    assert ("rota" in needed_by(host)) != is_static
    if is_static:  # it looks for the worker from its own directory
        host = shutil.move(host, prefix / "bin/host")
    assert worker_of(host) == prefix / "libexec/rota/rota-worker"


TYPED_HOST = r"""
#include "2 halves.h"
#include "gains.h"
#include <stdio.h>

int main(void) {
    program_2_halves_instance halves;
    gains_instance gains;
    gains_main_inputs in = {.miss = 2};
    gains_main_outputs out;
    if (program_2_halves_load(&halves, "2 halves.rota", NULL, NULL) ||
        gains_load_embedded(&gains, NULL, NULL) || gains_main(&gains, &in, &out, NULL, NULL))
        return 1;
    printf("%g", out.push);
}
"""


@pytest.mark.parametrize("way", ["Ninja", "Unix Makefiles", "cross"])
def test_one_line_of_cmake_embeds_a_program_and_follows_its_changes(prefix, tmp_path, way):
    shutil.copy(HALVE, tmp_path / "2 halves.rota")
    program = shutil.copy(BUILD / "tests/c/gains.rota", tmp_path / "v1.rota")
    (tmp_path / "host.c").write_text(TYPED_HOST)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.22)
        project(host LANGUAGES C)
        find_package(rota 0.2 REQUIRED)
        add_executable(host host.c)
        target_link_libraries(host m)
        rota_add_program(host v1.rota NAME gains)
        rota_add_program(host "2 halves.rota" NO_EMBED)""")
    # Naming the system makes it a cross build, which must not run the target's command.
    settings = ["-DCMAKE_SYSTEM_NAME=Linux"] if way == "cross" else ["-G", way]
    path = f"{BUILD}{os.pathsep}{os.environ['PATH']}"
    run("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}", *settings, cwd=tmp_path, PATH=path)
    used = re.search("ROTA_COMMAND:FILEPATH=(.*)", (tmp_path / "out/CMakeCache.txt").read_text())
    assert os.path.samefile(used[1], BUILD / "rota" if way == "cross" else prefix / "bin/rota")

    def build_and_run():
        run("cmake", "--build", "out", cwd=tmp_path)
        return run(tmp_path / "out/host", cwd=tmp_path)

    assert build_and_run() == "3"
    run(prefix / "bin/rota", "params", program, "kp=10", "-o", program)
    assert build_and_run() == "10"
    assert "load_embedded" not in next(tmp_path.rglob("2 halves.h")).read_text()


def test_the_tree_has_every_header_and_keeps_the_abi(prefix):
    headers = prefix / "include/rota"
    assert sorted(os.listdir(headers)) == sorted(os.listdir(ROOT / "include/rota"))
    library = next(prefix.rglob("librota.so.0"))
    abi = [sys.executable, ROOT / "packaging/abi.py"]
    run(*abi, "--library", library, "--headers", headers)
    assert (prefix / "lib/systemd/system/rota.service").is_file()
    # CasADi opens this by its path, with no help in finding librota.
    plugin = run("ldd", library.with_name("librota_casadi.so"))
    assert os.path.samefile(re.search(r"librota\.so\.0 => (.*) \(", plugin)[1], library)
    assert (
        "function(rota_add_program" in (library.parent / "cmake/rota/rotaConfig.cmake").read_text()
    )
    version = run("pkg-config", "--modversion", library.parent / "pkgconfig/rota.pc")
    assert version == f"{rota.__version__}\n"


def test_the_command_serves_with_its_own_worker(prefix, serve):
    server = serve(HALVE, command=prefix / "bin/rota")
    assert server.call("halve", x=8)["half"] == 4
    worker = os.readlink(f"/proc/{server.program('halve')['pid']}/exe")
    assert worker == str(prefix / "libexec/rota/rota-worker")


def test_the_manual_has_all_of_the_help(prefix, options):
    page = prefix / "share/man/man1/rota.1"
    groff = ["groff", "-man", "-ww", "-Tascii", "-rLL=500n", "-P-cbou", page]
    result = subprocess.run(groff, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    text = " ".join(result.stdout.split())
    for name in options:
        words = run(prefix / "bin/rota", name, "--help").split()
        assert " ".join(words[1:]) in text
    assert "0 done, 1 the call" in text and "4 an input is wrong" in text
    assert re.search("DESCRIPTION Runs .* rota.export .* COMMANDS rota run", text)
    assert f"rota {rota.__version__}" in text


def test_bash_completes_commands_and_their_options(prefix, options):
    def complete(*words):
        script = """source "$0"; COMP_WORDS=(rota "$@"); COMP_CWORD=$#
            $(complete -p rota | awk '{print $(NF - 1)}'); echo "${COMPREPLY[*]}" """
        path = prefix / "share/bash-completion/completions/rota"
        return run("bash", "-c", script, path, *words).split()

    assert complete("") == ["--help", "--version", *options]
    assert complete("ins") == ["inspect"]
    assert complete("run", "f.rota", "--thr") == ["--threads"]
    assert complete("run", "f") == []  # so bash offers files
    for name, expected in options.items():
        assert complete(name, "--") == expected


def test_zsh_completes_commands_and_their_options(prefix, options):
    def offered(*words):
        """What the function gives to zsh's own helpers."""
        script = """_arguments() { print -rl -- "$@" }; _describe() { print -rl -- ${(P)2} }
            words=(rota "${@:2}"); CURRENT=$#; source $1"""
        return run("zsh", "-fc", script, "zsh", next(prefix.rglob("_rota")), *words)

    assert re.findall(r"^(\w+):", offered(""), re.M) == list(options)
    for name, expected in options.items():
        assert re.findall(r"^(--[\w-]+)=?\[", offered(name, "--"), re.M) == expected
    assert "--output=[where to write]:PATH:_files\n" in offered("run", "--")


@pytest.mark.long
def test_the_package_names_what_it_needs(package):
    def field(name):
        return run("dpkg-deb", "--field", package, name).strip()

    assert (field("Package"), field("Version")) == ("rota", rota.__version__)
    for library in ["libjansson", "libzip", "libevent", "libzmq", "libcurl"]:
        assert library in field("Depends")
    assert field("Recommends") == "libopenblas0"
    assert "Inst rota " in run("apt-get", "install", "--simulate", "--reinstall", package)
    assert "ldconfig" in run("dpkg-deb", "--info", package, "postinst")
    for line in run("dpkg-deb", "--contents", package).splitlines():
        assert re.match(r"(l.{9}|[d-]rw.r-.r-.) root/root .* \./usr/", line)


def configure_core(directory, build, *settings):
    """Configures a build that can neither find the server's libraries nor read their headers."""
    for name in ["jansson", "libzip", "zlib"]:
        shutil.copy(run("pkg-config", "--path", name).strip(), directory)
    for header in SERVER_HEADERS:
        (directory / header).parent.mkdir(exist_ok=True)
        (directory / header).write_text("#error this is the server's\n")
    (build / "CMakeCache.txt").unlink(missing_ok=True)
    command = ["cmake", "-G", "Ninja", "-S", ROOT, "-B", build, *settings]
    run(*command, PKG_CONFIG_LIBDIR=directory, PKG_CONFIG_PATH="", CFLAGS=f"-I{directory}")


def test_only_the_server_asks_for_its_libraries(tmp_path):
    configure_core(tmp_path, tmp_path / "core", "-DROTA_SERVER=OFF")
    with pytest.raises(AssertionError, match=r"libevent-dev(?s:.*)ROTA_SERVER=OFF"):
        configure_core(tmp_path, tmp_path / "core", "-DROTA_SERVER=ON")
    assert needed_by(BUILD / "rota") <= {"c", "m", "jansson"}
    assert needed_by(BUILD / "rota-worker") <= {"c", "m", "jansson"}


@pytest.mark.long
def test_the_core_builds_without_the_servers_libraries(tmp_path):
    prefix = tmp_path / "usr"
    configure_core(tmp_path, BUILD / "core", "-DROTA_SERVER=OFF", f"--install-prefix={prefix}")
    run("cmake", "--build", BUILD / "core", "--target", "install")
    assert os.listdir(prefix / "bin") == ["rota"]
    assert run(prefix / "bin/rota", "run", HALVE, "8").split() == ['{"half":', "4}"]
    with pytest.raises(AssertionError, match="need rota-server beside"):
        run(prefix / "bin/rota", "serve")
    assert ".SS rota serve" not in (prefix / "share/man/man1/rota.1").read_text()
    host = build_with_cmake(tmp_path, prefix, "C", "rota::rota_static")
    assert worker_of(host) == prefix / "libexec/rota/rota-worker"
