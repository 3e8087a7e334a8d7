"""Projects outside the checkout, which build against an installed Rota."""

import os
import shlex
import subprocess
from pathlib import Path

from helpers import BUILD

# It is both C and C++. It halves a number here and in a worker, and says which file that runs.
HOST = r"""
#include <rota/rota.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **arguments) {
    int32_t x = 84, here = 0, there = 0;
    rota_tensor input = {{ROTA_I32, 0, NULL}, &x};
    rota_tensor outputs[] = {{{ROTA_I32, 0, NULL}, &here}, {{ROTA_I32, 0, NULL}, &there}};
    rota_program *program;
    rota_instance *instance;
    rota_resident *resident;
    rota_resident_status status;
    rota_error error;
    status.size = sizeof status;
    if (count != 2 || strcmp(rota_version(), ROTA_VERSION) != 0)
        return 2;
    if (rota_program_load(arguments[1], &program, &error) ||
        rota_instance_create(program, NULL, &instance, &error) ||
        rota_call(instance, rota_program_entry(program, 0), &input, 1, outputs, 1, NULL, &error) ||
        rota_resident_create(arguments[1], NULL, &resident, &error) ||
        rota_resident_call(resident, NULL, &input, 1, outputs + 1, 1, NULL, &error) ||
        rota_resident_get_status(resident, &status, &error)) {
        fputs(error.message, stderr);
        return 1;
    }
    char link[64], worker[4096];
    snprintf(link, sizeof link, "/proc/%d/exe", status.pid);
    printf("%d %d %s\n", here, there, realpath(link, worker));
    rota_resident_destroy(resident);
    rota_instance_destroy(instance);
    rota_program_release(program);
}
"""
SOURCES = {"C": "host.c", "CXX": "host.cpp"}


def run(*command, cwd=None, **variables):
    """Returns a command's output. Nothing in its environment leads to the checkout."""
    leads = ("ROTA_", "PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(leads)}
    result = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_with_cmake(directory, prefix, language, target):
    (directory / SOURCES[language]).write_text(HOST)
    (directory / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(host LANGUAGES {language})
        find_package(rota 0.1 REQUIRED)
        add_executable(host {SOURCES[language]})
        target_compile_options(host PRIVATE -Wall -Wextra -Werror)
        target_link_libraries(host PRIVATE {target})""")
    run("cmake", "-G", "Ninja", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=directory)
    run("cmake", "--build", "out", cwd=directory)
    return directory / "out/host"


def build_with_pkg_config(directory, prefix, language, is_static=False):
    def ask(*options):
        path = next(prefix.rglob("pkgconfig"))
        return shlex.split(run("pkg-config", *options, "rota", PKG_CONFIG_LIBDIR=path))

    (directory / SOURCES[language]).write_text(HOST)
    if is_static:
        libraries = [flag.replace("-lrota", "-l:librota.a") for flag in ask("--static", "--libs")]
    else:
        libraries = [*ask("--libs"), f"-Wl,-rpath,{ask('--variable=libdir')[0]}"]
    compiler = [{"C": "cc", "CXX": "c++"}[language], "-Wall", "-Wextra", "-Werror"]
    run(*compiler, *ask("--cflags"), SOURCES[language], "-o", "host", *libraries, cwd=directory)
    return directory / "host"


def worker_of(host):
    """Runs a host, checks its answers, and returns the path of the worker that it found."""
    here, there, worker = run(host, BUILD / "tests/c/halve.rota").rstrip().split(" ", 2)
    assert (here, there) == ("42", "42")
    return Path(worker)
