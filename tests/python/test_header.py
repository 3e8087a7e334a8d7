"""`rota header`, through real compilers."""

import platform
import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rota
from bench import library_workloads
from helpers import BUILD, command, join_file
from hosts import COMPILERS, PRELUDE, compile_host, output_of
from limits import limit
from rota import _ports

PROGRAMS = BUILD / "tests/c"
SYSTEM_HEADERS = """assert ctype errno fenv float inttypes iso646 limits locale math setjmp signal
    stdalign stdarg stdbool stddef stdint stdio stdlib stdnoreturn string time wchar complex unistd
    fcntl pthread sched termios dirent netdb poll dlfcn libgen sys/stat sys/mman sys/socket
    sys/ioctl sys/time sys/wait sys/resource sys/syscall sys/param net/if netinet/in"""


def echo(ports, name="main", **keys):
    """An entry that copies each input to an output of the same name."""
    return {
        "name": name,
        "inputs": [{"name": n, "id": f"i{i}", "type": t} for i, (n, t) in enumerate(ports)],
        "outputs": [{"name": n, "id": f"o{i}", "type": t} for i, (n, t) in enumerate(ports)],
        "steps": [{"op": "copy", "from": f"i{i}", "to": f"o{i}"} for i in range(len(ports))],
        **keys,
    }


def write(path, *entries):
    cpu = {"arch": platform.machine(), "features": []}
    path.write_bytes(join_file({"cpu": cpu, "entries": entries}, b""))
    return path


def host(directory, path, body, compiler="gcc"):
    """`body` runs with the program loaded as `p`, from the file that is its argument."""
    command("header", path, "-o", directory / "p.h", "--embed")
    source = f"""#include "p.h"\n{PRELUDE}
        int main(int argc, char **argv) {{
            p_instance p;
            if (argc > 1 ? p_load(&p, argv[1], NULL, &error) : p_load_embedded(&p, NULL, &error)) {{
                assert(!p.instance && !p.program && error.status == ROTA_INVALID);
                return puts(error.message) < 0;
            }}
            {{ {body} }}
            p_close(&p);
        }}"""
    return compile_host(directory, source, compiler=compiler)


def run(directory, path, body, compiler="gcc"):
    return output_of(host(directory, path, body, compiler))


def test_fields_follow_the_pytree_whatever_its_order(tmp_path, export):
    def policy(obs, gains):
        return {"push": gains[0] * (obs["goal"] - obs["pos"]), "seen": (obs["pos"], gains[1] > 0)}

    two, one = np.zeros(2, np.float32), np.float32(0)
    path = export(policy, {"pos": two, "goal": two}, (one, one))
    body = """
        p_main_inputs in = {.obs = {.pos = {1, 2}, .goal = {3, 7}}, .gains = {2, 1}};
        p_main_outputs out;
        OK(p_main(&p, &in, &out, NULL, &error));
        assert((uintptr_t)in.obs.pos % 64 == 0 && (uintptr_t)&out.seen._1 % 64 == 0);
        printf("%g %g %g %d", out.push[0], out.push[1], out.seen._0[1], out.seen._1);
        assert(p_main(&p, &in, &out, ROTA_CALL_OPTIONS(.deadline = ROTA_NO_WAIT), NULL) ==
               ROTA_EXPIRED);
        p_close(&p);
        assert(p_main(&p, &in, &out, NULL, NULL) == ROTA_INVALID);"""
    assert run(tmp_path, path, body) == "4 10 2 1"


NAMES = {
    **{name: name for name in ["x", "A", "Kp", "P0", "qM", "x_t", "_impl", "a_b", "class_"]},
    **{name: f"{name}_" for name in ["int", "new", "errno", "NULL", "I", "linux", "int32_t"]},
    "class": "class_2",
    "a-b": "a_b_2",
    "a b": "a_b_4",
    "a_b_3": "a_b_3",
    "2nd": "_2nd",
    "θ": "u03b8",
    "\u202e😀": "u202eu1f600",
    "__LINE__": "x_LINE_",
    "_Bool": "x_Bool",
    "+": "_",
    "*/ #error /*": "_error_",
    'q"\\': "q_",
    "t??/": "t_",
    "u???=": "u_",
    "n\n#error\r": "n_error_",
    "%s%n@": "_s_n_",
    "\x011": "_1",
    "g.h": "g.h",
    "g": "g_2",
    "g.i": "g_3.i",
    "e..f.": "e._.f._",
    "w" * 5000: "w" * 200,
    "w" * 5001: "w" * 200 + "_2",
    "d." * 300 + "z": "d." * 31 + "d_" * 100,
}


@pytest.mark.parametrize("compiler", COMPILERS)
def test_any_name_is_harmless(tmp_path, compiler):
    entries = {"load": "load_2", "main_inputs": "main_inputs", "*/\n?": "", "é": "u00e9"}
    path = write(
        tmp_path / "names.rota",
        echo([(name, "i32[]") for name in NAMES]),
        *({"name": name, "steps": []} for name in entries),
    )
    body = "static p_main_inputs_2 in; p_main_outputs out;"
    body += "".join(f"in.{field} = {i};\n" for i, field in enumerate(NAMES.values()))
    body += "OK(p_main(&p, &in, &out, NULL, &error));"
    for i, field in enumerate(NAMES.values()):
        body += f"""assert(out.{field} == {i});
            assert(p_fields[{i}].offset == offsetof(p_main_inputs_2, {field}));"""
    body += "".join(f"OK(p_{function}(&p, NULL, &error));" for function in entries.values())
    assert run(tmp_path, path, body, compiler) == ""


@pytest.mark.parametrize("compiler", ["gcc", "clang++"])
def test_no_macro_of_the_system_is_a_field(tmp_path, compiler):
    headers = [
        name for name in SYSTEM_HEADERS.split() if (name, compiler) != ("complex", "clang++")
    ]
    includes = "".join(f"#include <{name}.h>\n" for name in headers)
    flags = ["-D_GNU_SOURCE", "-std=gnu17" if compiler == "gcc" else "-std=gnu++20"]
    macros = subprocess.check_output(
        [*COMPILERS[compiler], *flags, "-dM", "-E", "-"], input=includes, text=True
    )
    names = re.findall(r"^#define (\w+)(?: |$)", macros, re.MULTILINE)
    assert {"errno", "NULL", "unix", "st_mtime", "PRId64"} <= set(names)
    for number, first in enumerate(range(0, len(names), 4000)):
        path = write(tmp_path / "m.rota", echo([(n, "u8[]") for n in names[first : first + 4000]]))
        command("header", path, "-o", tmp_path / f"m{number}.h")
        includes += f'#include "m{number}.h"\n'
    compile_host(tmp_path, includes, compiler=compiler, flags=[*flags, "-fsyntax-only"])


@pytest.mark.parametrize("compiler", ["clang", "g++"])
def test_every_element_type_and_empty_arrays(tmp_path, compiler):
    elements = sorted(_ports.ELEMENTS)
    ports = [("none", "f32[0,3]"), ("nest.none", "i8[2,0]")]
    ports += [
        (f"{e}_{kind}", e + shape)
        for e in elements
        for kind, shape in [("s", "[]"), ("m", "[2,3]")]
    ]
    path = write(tmp_path / "types.rota", echo(ports), echo(ports[:2], "hollow"))
    body = """static p_main_inputs in; static p_main_outputs out;
        memset(&in, 1, sizeof in);
        in.i8_s = -3, in.f64_m[1][2] = 0.1, in.c64_m[1][2][1] = 2.5F, in.u64_s = UINT64_MAX;
        OK(p_main(&p, &in, &out, NULL, &error));
        OK(p_hollow(&p, NULL, &error));
        printf("%d %g %g %d", out.i8_s, out.f64_m[1][2], out.c64_m[1][2][1], out.u64_s > 0);"""
    for e in elements:
        size = _ports.numpy_dtype(e).itemsize
        body += f"""assert(sizeof in.{e}_s == {size} && sizeof out.{e}_m == {6 * size});
            assert(memcmp(&in.{e}_m, &out.{e}_m, {6 * size}) == 0);"""
    assert run(tmp_path, path, body, compiler) == "-3 0.1 2.5 1"


def test_a_file_whose_ports_differ_is_refused(tmp_path):
    ports = [("pos", "f32[2]"), ("goal", "f32[2]"), ("scan", "f32[n,m]")]
    sizes = {"n": 8, "m": 4}
    made = host(tmp_path, write(tmp_path / "a.rota", echo(ports, sizes=sizes)), 'puts("loaded");')

    def outcome(ports=ports, sizes=sizes, name="main", others=(), outputs=None):
        entry = echo(ports, name, sizes=sizes)
        if outputs:
            entry["outputs"][1]["name"] = outputs
        return output_of(made, write(tmp_path / "b.rota", *others, entry))

    assert outcome() == outcome(others=[echo(ports[:1], "extra")]) == "loaded\n"
    assert outcome([ports[1], ports[0], ports[2]]) == (
        'entry "main": input 0 is "goal" (f32[2]) in the program, and "pos" (f32[2]) in the '
        "header: run `rota header` on this program\n"
    )
    assert '0 is "pos" (f64[2]) in' in outcome([("pos", "f64[2]"), *ports[1:]])
    assert '0 is "pos" (f32[2,1]) in' in outcome([("pos", "f32[2,1]"), *ports[1:]])
    assert '3 is "x" (u8[]) in the program, and absent' in outcome([*ports, ("x", "u8[]")])
    assert '2 is absent in the program, and "scan" (f32[n,m])' in outcome(ports[:2], {})
    assert '2 is "scan" (f32[8,4]) in' in outcome([*ports[:2], ("scan", "f32[8,4]")], {})
    assert '2 at its largest is "scan" (f32[9,4]) in' in outcome(sizes={"n": 9, "m": 4})
    assert "its sizes are in another order" in outcome(sizes={"m": 4, "n": 8})
    assert 'output 1 is "aim"' in outcome(outputs="aim")
    assert 'entry "main": only the header has it' in outcome(name="step")


@pytest.mark.parametrize("rungs", [(8,), (3, 8)])
def test_sizes(tmp_path, export, rungs):
    def stack(sizes, x):
        return {"y": jnp.concatenate([x, x + sizes], 1), "y_shape": x.sum()}

    example = np.zeros((2, 5), np.float32)
    path = export(stack, np.float32(0), example, shapes=[None, "_, n"], sizes={"n": rungs})
    body = """
        p_main_inputs in = {.sizes = 10, .x = {0, 1, 2, 3, 4, 5}};
        p_main_outputs out;
        assert(p_main(&p, &in, &out, NULL, &error) == ROTA_INVALID);
        puts(error.message);
        in.sizes_2.n = 3;
        OK(p_main(&p, &in, &out, NULL, &error));
        assert(out.y_shape == 15 && out.y_shape_2[0] == 2 && out.y_shape_2[1] == 6);
        for (int i = 0; i < 12; i++)
            printf("%g ", out.y[i]);"""
    refusal, values = run(tmp_path, path, body).splitlines()
    assert refusal == "expected n from 1 to 8, got 0"
    expected = stack(10, np.arange(6).reshape(2, 3))["y"]
    assert list(map(float, values.split())) == expected.ravel().tolist()


def test_state_sessions_parameters_and_batches(tmp_path, export):
    def step(params, state, x):
        total = state["total"] + params["gain"] * x
        return {"total": total, "count": state["count"] + 1}, total

    state = {"total": np.float32(1), "count": np.int32(0)}
    path = export(
        step,
        np.float32(0),
        params={"gain": np.float32(2)},
        state=state,
        sessions=True,
        batch=(1, 4),
    )
    body = """
        p_main_inputs in = {3};
        p_main_outputs out;
        p_state state;
        p_params params;
        rota_session *session;
        rota_program *next;
        p_instance q;
        OK(p_main(&p, &in, &out, NULL, &error));
        OK(p_get_state(&p, NULL, &state, &error));
        assert(out.out == 7 && state.total == 7 && state.count == 1);
        OK(rota_session_create(p.program, &session, &error));
        state.total = 100;
        OK(p_set_state(&p, session, &state, &error));
        OK(p_get_params(&p, &params, &error));
        params.gain *= 5;
        OK(p_with_params(&p, &params, &next, &error));
        OK(p_open(&q, next, NULL, &error));
        rota_program_release(next);
        OK(p_main(&q, &in, &out, ROTA_CALL_OPTIONS(.session = session), &error));
        OK(p_get_state(&q, session, &state, &error));
        printf("%g %d", out.out, state.count);"""
    assert run(tmp_path, path, body) == "130 2"


def test_stacked_stages(tmp_path, export):
    path = export(lambda x: x * 2, np.int32(0), batch=(1, 4))
    body = """p_main_4_inputs in = {{1, 2, 3, 4}};
        p_main_4_outputs out;
        OK(p_main_4(&p, &in, &out, NULL, &error));
        printf("%d %d", out.out[0], out.out[3]);"""
    assert run(tmp_path, path, body) == "2 8"


def test_iterative_entries_and_frames(tmp_path):
    body = """p_spend_inputs in = {3}; p_spend_outputs out; p_read_outputs total;
        OK(p_spend(&p, &in, &out, NULL, &error));
        OK(p_read(&p, &total, NULL, &error));
        printf("%d %d", out.out, total.out);"""
    sized = rota.load(PROGRAMS / "sized.rota")
    expected = f"{sized['spend'](3)} {sized['read']()}"
    assert run(tmp_path, PROGRAMS / "sized.rota", body) == expected

    body = """p_main_inputs in = {5}; p_main_outputs frame;
        p_advance_inputs rise = {1}; p_part_inputs which = {3}; p_part_outputs part;
        OK(p_main(&p, &in, &frame, NULL, &error));
        OK(p_advance(&p, &rise, NULL, &error));
        OK(p_part(&p, &which, &part, NULL, &error));
        printf("%d %d %d", frame.pixels[7][7], part.pixels[1][7], (int)part.shown);"""
    stripes = rota.load(PROGRAMS / "stripes.rota")
    expected = f"{stripes(5)[0][7, 7]} {stripes(1)[0][7, 7]} 2"
    assert run(tmp_path, PROGRAMS / "stripes.rota", body) == expected


@pytest.mark.parametrize("compiler", COMPILERS)
def test_many_headers_in_each_of_two_files(tmp_path, compiler):
    names = ["bank", "countdown", "fixture", "gains", "halve", "sized", "stripes"]
    for name in names:
        command("header", PROGRAMS / f"{name}.rota", "-o", tmp_path / f"{name}.h", "--embed")
    includes = "".join(f'#include "{name}.h"\n' for name in names * 2)
    includes += "int halve(const halve_instance *self, int x);\n"
    other = """int halve(const halve_instance *self, int x) {
        halve_main_inputs in = {x};
        halve_main_outputs out;
        return halve_main(self, &in, &out, NULL, NULL) ? -1 : out.half; }"""
    main = """int main(void) {
        halve_instance self;
        return halve_load_embedded(&self, NULL, NULL) || halve(&self, 84) != 42; }"""
    made = compile_host(
        tmp_path, includes + main, includes + other, compiler=compiler, flags=["-O2"]
    )
    assert output_of(made) == ""
    assert made.read_bytes().count(b"\x89ROTA\r\n\x1a") == 1


def test_ports_are_found_by_name(tmp_path, export):
    path = export(
        lambda params, state, obs: (state, {"b": obs["pos"] * params["k"], "a": state["h"]}),
        {"pos": 1.0, "goal": 1.0},
        params={"j": 1.0, "k": 1.0},
        state={"g": 1.0, "h": 1.0},
    )
    body = """size_t at[5] = {9, 9, 9, 9, 9};
        OK(rota_entry_find_input(p.entries[0], "obs.pos", &at[0], &error));
        OK(rota_entry_find_output(p.entries[0], "out.a", &at[1], &error));
        OK(rota_entry_find_output(p.entries[0], "b", &at[2], &error));
        OK(rota_program_find_state(p.program, "h", &at[3], &error));
        OK(rota_program_find_param(p.program, "params.k", &at[4], &error));
        assert(rota_entry_find_input(NULL, "obs.pos", at, NULL) == ROTA_INVALID);
        assert(rota_entry_find_input(p.entries[0], NULL, at, NULL) == ROTA_INVALID);
        assert(rota_entry_find_input(p.entries[0], "pos", at, &error) == ROTA_INVALID);
        printf("%zu%zu%zu%zu%zu %s", at[0], at[1], at[2], at[3], at[4], error.message);"""
    message = 'no input is named "pos": the program has obs.goal, obs.pos'
    assert run(tmp_path, path, body) == f"10111 {message}"


def test_the_command(tmp_path):
    path = write(tmp_path / "2 legs.rota", echo([("x", "f32[]")]))
    assert "program_2_legs_main(" in command("header", path)
    assert "LQR_main(" in command("header", path, "--name", "LQR")
    for name in ["", "2x", "a b", "a_", "a__b", "é", "x" * 65, "rota"]:
        assert "--name" in command("header", path, "--name", name, status=2).splitlines()[0]
    assert "the program itself" in command("header", path, "-o", path, status=2)
    assert "cannot write" in command("header", path, "-o", tmp_path / "no/p.h", status=1)
    assert "cannot open" in command("header", tmp_path / "none.rota", status=3)

    most = limit("MOST_HEADER_PORTS") // 2
    ports = [("x" + "-" * (i // 64) + " " * (i % 64), "u8[]") for i in range(most + 1)]
    assert f"x_{most - 1};" in command("header", write(path, echo(ports[:most])))
    assert "past a header's limit" in command("header", write(path, echo(ports)), status=1)


@pytest.mark.long
def test_a_file_too_large_to_embed(tmp_path):
    path = tmp_path / "large.rota"
    cpu = {"arch": platform.machine(), "features": []}
    manifest = {"cpu": cpu, "entries": [echo([("x", "f32[]")])]}
    path.write_bytes(join_file(manifest, bytes(limit("MOST_EMBEDDED_BYTES"))))
    assert "load it by its path" in command("header", path, "--embed", status=1)
    assert "large_main(" in command("header", path)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_step_of_mjx(tmp_path, export):
    step, model, data = library_workloads.mjx_hopper()
    path = export(step, model, data)
    program = rota.load(path)
    body = "static p_main_inputs in; static p_main_outputs out;\n"
    for port, leaf in zip(program.inputs, jax.tree.leaves((model, data)), strict=True):
        if raw := np.asarray(leaf, port.dtype).tobytes():
            listed = ",".join(map(str, raw))
            body += f"memcpy(&in.{port.name}, (uint8_t[]){{{listed}}}, sizeof in.{port.name});\n"
    body += """in.d.ctrl[1] = 0.5F;
        OK(p_main(&p, &in, &out, NULL, &error));
        for (int i = 0; i < 8; i++)
            printf("%.9g ", out.qvel[i]);"""
    expected = program(model, data.replace(ctrl=np.float32([0, 0.5]))).qvel
    assert np.float32(run(tmp_path, path, body).split()).tolist() == expected.tolist()
    assert len(program.inputs) > 200 and expected.any()
