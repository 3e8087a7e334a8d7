"""Triton's perf_analyzer, as it comes, on a kernel whose time is known."""

import platform
import re
import subprocess

import pytest

from helpers import ROOT, build

PERF_ANALYZER = ROOT / "build/tools/perf_analyzer/run"
STEP_US = 2000
# Whatever the machine's noise, it ends after three short windows.
BRIEFLY = ["--measurement-interval=100", "--stability-percentage=9999"]

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="perf_analyzer is not set up on this machine"
)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    source = f"""
        #include <string.h>
        #include <time.h>
        const char *nap(const rota_kernel_frame *frame) {{
            nanosleep(&(struct timespec){{0, {STEP_US} * 1000}}, 0);
            memcpy(frame->args[1].data, frame->args[0].data, frame->args[0].size);
            return 0;
        }}"""
    made = []
    for name, state, x in [
        ("plain", [], "f32[16]"),
        ("talk", ["kept"], "f32[16]"),
        ("scalar", [], "f32[]"),
    ]:
        step = {"op": "kernel", "kernel": "nap", "inputs": ["x"], "outputs": ["y", *state]}
        description = {
            "batch": [1, 8],
            "sessions": bool(state),
            "inputs": [{"name": "x", "type": x}],
            "outputs": [{"name": "y", "type": x}],
            "state": [{"name": each, "type": "f32[16]"} for each in state],
            "steps": [step],
        }
        directory = tmp_path_factory.mktemp(name)
        made.append(build(directory, source, description).rename(directory / f"{name}.rota"))
    return made


@pytest.fixture
def server(serve, programs):
    return serve(*programs, "--grpc-port=0")


def analyze(server, protocol, model, *options):
    """For each level of load: the server's figures, as it prints them."""
    address = (server.grpc if protocol == "grpc" else server.url).split("//")[-1]
    ran = subprocess.run(
        [PERF_ANALYZER, "-m", model, "-i", protocol, "-u", address, *options],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    levels = []
    for report in ran.stdout.split("  Server: ")[1:]:
        counts = re.findall(r"(Inference|Execution|Successful request) count: (\d+)", report)
        parts = re.findall(r"(request latency|queue|compute \w+):? (\d+) usec", report)
        figures = {name: int(number) for name, number in counts + parts}
        assert figures["Successful request"] > 0 and figures["compute infer"] >= STEP_US, ran.stdout
        assert figures["queue"] + figures["compute infer"] <= figures["request latency"]
        levels.append(figures)
    assert levels and server.program(model)["failures"]["total"] == 0, ran.stdout
    return levels


each_protocol = pytest.mark.parametrize("protocol", ["http", "grpc"])


@pytest.mark.long
@each_protocol
def test_its_default_options(server, protocol):
    (alone,) = analyze(server, protocol, "plain")
    assert alone["Inference"] == alone["Successful request"]


@each_protocol
def test_batches_and_a_range_of_concurrency(server, protocol):
    options = ["-b", "4", "--async", "--concurrency-range=1:8:7", *BRIEFLY]
    alone, crowded = analyze(server, protocol, "plain", *options)
    assert alone["Inference"] == 4 * alone["Successful request"]
    assert crowded["Execution"] < crowded["Successful request"] and crowded["queue"] > STEP_US / 2


@each_protocol
def test_a_scalar_input(serve, programs, protocol):
    server = serve(programs[-1], "--grpc-port=0", "--scalar-rank=1")
    (alone,) = analyze(server, protocol, "scalar", "-b", "2", *BRIEFLY)
    assert alone["Inference"] == 2 * alone["Successful request"]


@each_protocol
def test_sequences(server, protocol):
    analyze(server, protocol, "talk", "--concurrency-range=4", "--sequence-length=5", *BRIEFLY)


@pytest.mark.parametrize("model", ["plain", "talk"])
def test_streaming(server, model):
    analyze(server, "grpc", model, "--streaming", "--async", "--concurrency-range=4", *BRIEFLY)
