"""Modules from Python, in this process and in a worker: entries, parameters, state and sizes."""

import functools
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file, save_file

import rota
from helpers import assert_same, build, join_file, normal, python, split_file
from pages import blocks

WIDTH = 24
PARAMS = {
    "gain": np.float32(2),
    "layers": [{"w": normal(WIDTH, WIDTH, seed=i) / 5, "b": normal(WIDTH, seed=i)} for i in (0, 1)],
}
STATE = {"h": normal(WIDTH, seed=7), "count": np.int32(0)}
FORMATS = {
    "safetensors": (load_file, save_file),
    "npz": (
        lambda path: dict(np.load(path).items()),
        lambda arrays, path: np.savez(path, **arrays),
    ),
}


def step(params, state, x):
    h = state["h"] + x
    for layer in params["layers"]:
        h = jnp.tanh(h @ layer["w"] + layer["b"])
    return {"h": h, "count": state["count"] + 1}, params["gain"] * h


def score(params, state, points):
    each = points @ state["h"][:3] * params["gain"]
    return state, {"each": each, "best": each.max()}


def forget(params, state):
    return {**state, "h": jnp.zeros(WIDTH)}, None


def loop(xs, params=PARAMS, state=STATE):
    return jax.lax.scan(functools.partial(step, params), state, xs)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("module") / "module.rota"
    entries = {
        "step": rota.Entry(step, normal(WIDTH), batch=(1, 4)),
        "score": rota.Entry(score, normal(5, 3), shapes=["n, _"], sizes={"n": 12}, batch=(1, 4)),
        "forget": rota.Entry(forget),
    }
    rota.export_module(entries, params=PARAMS, state=STATE, sessions=True, path=path, check=False)
    return path


@pytest.fixture(params=[None, "process"])
def program(request, path):
    return rota.load(path, backend=request.param)


@pytest.fixture(params=["own", "session"])
def module(request, program):
    return program if request.param == "own" else program.session()


def test_entries_are_taken_by_name(module):
    assert list(module) == ["step", "score", "forget"] == list(module.entries)
    assert "step" in module and "main" not in module and [] not in module
    entry = module["step"]
    assert (entry.name, entry.kind, entry.batch_sizes) == ("step", "stateful", (1, 4))
    assert repr(entry) == "<rota.BoundEntry step(x: f32[24]) -> (out: f32[24]) in batches of 1, 4>"
    xs = normal(6, WIDTH)
    first = [entry(xs[0]), entry(x=xs[1].tolist()), entry.call(xs[2], timeout=60)]
    outputs = np.stack([*first, module.call(xs[3], entry="step"), *entry.map(xs[4:])])
    assert_same((module.state, outputs), loop(xs), 1e-5)
    assert module["forget"]() is None and not module.state["h"].any()


def test_an_unknown_name_is_an_input_error_and_a_key_error(path):
    program = rota.load(path)
    for name in ("stop", 0, None, []):
        with pytest.raises(KeyError) as caught:
            program[name]
        error = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(error, rota.InputError)
        assert str(error) == f'no entry is named "{name}" (entries: step, score, forget)'
    with pytest.raises(rota.InputError, match=r'choose one, as in program\["step"\]'):
        program(normal(WIDTH))


def test_every_size_gives_what_jax_gives(module):
    entry = module["score"]
    (port,) = entry.inputs
    assert (port.type, port.shape, port.axes) == ("f32[n,3]", (12, 3), ("n", None))
    assert pickle.loads(pickle.dumps(port)) == port._replace(name="points") != rota.Port(*port)
    assert entry.sizes == {"n": 12} and [each.varies for each in entry.outputs] == [False, True]
    requests = [normal(n, 3) for n in (*range(1, 13), 2, 12, 1)]
    expected = [score(PARAMS, STATE, points)[1] for points in requests]
    assert_same([entry(points) for points in requests], expected, 1e-5)
    assert_same(entry(np.asfortranarray(requests[4]).astype(float)), expected[4], 1e-5)
    listed = {
        "best": np.stack([each["best"] for each in expected]),
        "each": [each["each"] for each in expected],
    }
    assert_same(entry.map(requests), listed, 1e-5)
    stack = normal(6, 7, 3)
    assert_same(entry.map(stack), jax.vmap(lambda p: score(PARAMS, STATE, p)[1])(stack), 1e-5)
    assert_same(entry.map([]), {"best": np.float32([]), "each": []})
    assert entry.map(stack[:0])["each"].shape == (0, 7)


def test_a_wrong_size_is_named_with_its_bound(program):
    entry, bound = program["score"], r'input "points": expected f32\[n,3\] with n from 1 to 12, got'
    for action, argument, message in [
        (entry, normal(13, 3), rf"^{bound} f32\[13,3\]"),
        (entry, normal(0, 3), rf"^{bound} f32\[0,3\]"),
        (entry, normal(2, 4), r'"points": expected f32\[n,3\], got f32\[2,4\]'),
        (entry, normal(3), r'"points": expected f32\[n,3\], got f32\[3\]'),
        (entry.map, normal(2, 13, 3), rf"^{bound} f32\[13,3\]"),
        (entry.map, [normal(2, 3), normal(13, 3)], rf"^request 1: {bound} f32\[13,3\]"),
        (entry.map, [normal(2, 3), "text"], r'^request 1: input "points": .* got str'),
        (entry.map, normal(2, 3), r"expected a stack of f32\[n,3\]"),
    ]:
        with pytest.raises(rota.InputError, match=message):
            action(argument)
    assert program.stats()["calls"] == 0


def test_sessions_share_batches_and_nothing_else(program):
    sessions, xs = [program.session() for _ in range(8)], normal(8, 3, WIDTH)
    first = program["step"].map(xs[:, 0], sessions=sessions)
    assert program.stats()["mean_batch"] == 4
    twice = [session for session in sessions for _ in range(2)]
    later = program["step"].map(xs[:, 1:].reshape(16, WIDTH), sessions=twice).reshape(8, 2, WIDTH)
    for index, session in enumerate(sessions):
        outputs = np.concatenate([first[index, None], later[index]])
        assert_same((session.state, outputs), loop(xs[index]), 1e-5)
    requests = [normal(n, 3) for n in range(1, 9)]
    expected = [
        score(PARAMS, s.state, p)[1]["each"] for s, p in zip(sessions, requests, strict=True)
    ]
    assert_same(program["score"].map(requests, sessions=sessions)["each"], expected, 1e-5)
    program["forget"].map(sessions=sessions[:2])
    assert [session.state["h"].any() for session in sessions[:3]] == [False, False, True]
    sessions[2].reset()
    assert_same([program.state, sessions[2].state], [STATE, STATE])


def test_misused_sessions_are_named(path, load):
    program, xs = rota.load(path), normal(1, WIDTH)
    with program.session() as closed:
        entry = closed["step"]
    closed.close()
    for action in (
        lambda: entry(xs[0]),
        lambda: entry.map(xs),
        lambda: closed.state,
        lambda: closed.set_state({"count": 1}),
        lambda: program["step"].map(xs, sessions=[closed]),
    ):
        with pytest.raises(rota.StoppedError, match="the session is closed"):
            action()
    session = program.session()
    for sessions, message in [
        ([session, session], "there are 1 requests, but 2 sessions"),
        ([rota.load(path).session()], r"sessions\[0\] is not from this program's session"),
        ([program], r"sessions\[0\] is not"),
        ([None], r"sessions\[0\] is not"),
        (session, "must be a list of sessions"),
    ]:
        with pytest.raises(rota.InputError, match=message):
            program["step"].map(xs, sessions=sessions)
    with pytest.raises(rota.InputError, match="goes with the program's map"):
        session["step"].map(xs, sessions=[session])
    plain = load(lambda state: (state + 1, None), state=0)
    with pytest.raises(rota.InputError, match="export it with state= and sessions=True"):
        plain.session()
    with pytest.raises(rota.InputError, match="no parameters: export it with params="):
        plain.set_params({"gain": 1})
    assert plain.params is None


def with_changes(gain, w):
    return {
        "gain": np.float32(gain),
        "layers": [PARAMS["layers"][0], {**PARAMS["layers"][1], "w": w}],
    }


def test_new_parameters_reach_old_entries_and_open_sessions(program, tmp_path):
    session, xs, w = program.session(), normal(2, WIDTH), normal(WIDTH, WIDTH, seed=9) / 5
    entries, changed = [program["step"], session["step"]], with_changes(3, w)
    for entry in entries:
        entry.map(xs[:1])
    program.set_params({"gain": 3, "layers.1.w": w})
    expected = step(changed, step(PARAMS, STATE, xs[0])[0], xs[1])[1]
    assert_same([entry(xs[1]) for entry in entries], [expected] * 2, 1e-5)
    program.reset()
    assert_same((program.params, program.state), (changed, STATE))
    assert program.stats()["calls"] == 4
    program["step"](xs[0])
    program.save(tmp_path / "next.rota")
    saved = rota.load(tmp_path / "next.rota")
    assert_same((saved.params, saved.state), (changed, STATE))
    assert_same(saved["step"].map(xs), loop(xs, changed)[1], 1e-5)


def test_any_part_of_the_parameters_can_be_given(path):
    w = normal(WIDTH, WIDTH, seed=9)
    for values in [
        with_changes(2, w),
        {"layers": [None, {"w": w}]},
        {"layers": {1: {"w": w.astype(float)}}},
        {"layers": {"1.w": jnp.asarray(w)}},
        {"layers.1": {"w": w.tolist()}},
        {"layers/1/w": w},
        {"params.layers.1.w": np.asfortranarray(w)},
    ]:
        program = rota.load(path)
        program.set_params(values)
        program.set_params({})
        assert_same(program.params, with_changes(2, w))


def test_a_dict_of_flaxs_parameters_is_read_as_its_file_is(load):
    x = normal(3)
    old, new = (nnx.Sequential(nnx.Linear(3, 2, rngs=nnx.Rngs(seed))) for seed in (0, 1))
    graph, variables = nnx.split(old)
    pure = nnx.to_pure_dict(nnx.state(new))
    for values in (nnx.state(new), pure, {"layers.0.kernel": pure["layers"][0]["kernel"]}):
        program = load(lambda params, x: nnx.merge(graph, params)(x), x, params=variables)
        program.set_params(values)
        assert_same(program(x), new(x))

    program = load(lambda params, x: x * params["params"]["w"], 1.0, params={"params": {"w": 1.0}})
    for value, key in enumerate(["w", "params.w", "params/w", "params.params.w"]):
        program.set_params({key: value})
        assert program(1) == value


def test_wrong_parameters_are_named_and_change_nothing(program, tmp_path):
    b = np.zeros(WIDTH, np.float32)
    save_file(
        {"gain": np.ones((), np.float32), "layers.0.b": b[1:]}, tmp_path / "short.safetensors"
    )
    for values, message in [
        ({"gian": 1}, r'no parameter is named "gian" \(names: gain, layers.0.b'),
        ({"layers": {2: {"b": b}}}, 'no parameter is named "layers.2"'),
        ({"layers.0": {"gain": 1}}, 'no parameter is named "layers.0.gain"'),
        ({"layers.0.b": b[1:]}, r'parameter "layers.0.b": expected f32\[24\], got f32\[23\]'),
        ({"layers.0.b": b.astype("f2")}, r"expected f32\[24\], got f16\[24\]"),
        ({"layers.0.b": None}, "got NoneType"),
        ({"layers": [{"b": b}]}, "expected 2 items, got 1"),
        ({"layers": 1.0}, "expected a list, got float"),
        ({"layers.0.b": b, "layers": {0: {"b": b}}}, '"layers.0.b" is given twice'),
    ]:
        with pytest.raises(rota.InputError, match=message):
            program.set_params({"gain": 7, **values})
    with pytest.raises(rota.InputError, match=r"layers\.0\.b.*f32\[23\]"):
        program.set_params(tmp_path / "short.safetensors")
    with pytest.raises(rota.LoadError, match="No such file"):
        program.set_params(tmp_path / "absent.npz")
    assert_same(program.params, PARAMS)


class Gains(NamedTuple):
    kp: float
    ki: float


def test_parameters_may_be_one_array_or_a_node(load):
    lone = load(lambda params, x: params * x, 1.0, params=np.float32([1, 2]))
    for values in ([3, 4], {"params": [5, 6]}):
        lone.set_params(values)
    assert lone(2).tolist() == [10, 12]
    node = load(lambda gains, x: gains.kp * x + gains.ki, 1.0, params=Gains(1.0, 2.0))
    node.set_params(Gains(3, None))
    node.set_params({"ki": 4})
    assert node(2) == 10 and node.params == Gains(3, 4) and type(node.params) is Gains


@pytest.mark.parametrize("extension", FORMATS)
def test_files_of_parameters_are_those_of_the_formats_own_tools(program, tmp_path, extension):
    (read, write), file = FORMATS[extension], tmp_path / f"params.{extension}"
    w = normal(WIDTH, WIDTH, seed=9)
    write({"layers.1.w": w, "gain": np.array(5.0)}, file)
    program.set_params(str(file))
    program.save_params(file)
    expected = with_changes(5, w)
    flat = {f"layers.{i}.{key}": expected["layers"][i][key] for i in (0, 1) for key in "bw"}
    assert_same(read(file), {"gain": expected["gain"], **flat})


@pytest.mark.parametrize("extension", FORMATS)
def test_state_by_name_and_in_files(module, tmp_path, extension):
    (read, write), file = FORMATS[extension], tmp_path / f"state.{extension}"
    module.set_state({"count": 41})
    module["step"](normal(WIDTH))
    before = module.state
    module.save_state(file)
    assert before["count"] == 42
    assert_same({name.removeprefix("state."): a for name, a in read(file).items()}, before)
    module.reset()
    module.load_state(file)
    assert_same(module.state, before)
    write({"h": STATE["h"]}, file)
    with pytest.raises(rota.InputError, match="count"):
        module.load_state(file)
    with pytest.raises(rota.UnknownNameError, match=r'no state is named "H" \(names: count, h\)'):
        module.set_state({"count": 1, "H": 0})
    with pytest.raises(rota.InputError, match="safetensors"):
        module.save_state(tmp_path / "state.txt")
    module.set_state(file)
    assert_same(module.state, {**before, "h": STATE["h"]})


@pytest.mark.parametrize("backend", [None, "process"])
def test_calls_never_see_a_mix_and_no_change_is_lost(export, backend):
    params = {"a": np.zeros(2000, np.int32), "b": np.zeros(2000, np.int32), "c": np.int32(0)}
    fn = lambda params, x: jnp.abs(params["a"] + x - params["b"]).sum()  # noqa: E731
    program = rota.load(export(fn, 0, params=params, batch=(1, 4)), backend=backend)
    is_over = threading.Event()

    def client(action):
        while not is_over.is_set():
            assert not action().any()

    def tune(names):
        for value in range(1, 9):
            program.set_params({name: np.full_like(params[name], value) for name in names})
            assert all((program.params[name] == value).all() for name in names)

    with ThreadPoolExecutor(4) as threads:
        clients = [
            threads.submit(client, a) for a in (lambda: program(0), lambda: program.map([0] * 9))
        ]
        try:
            list(threads.map(tune, ["ab", "c"]))
        finally:
            is_over.set()
        assert [each.result() for each in clients] == [None, None]


@pytest.mark.parametrize("backend", [None, "thread"])
def test_old_weights_are_freed(tmp_path, backend):
    description = {
        "params": [{"name": "w", "type": "u8[16000000]"}],
        "inputs": [{"name": "x", "type": "u8[]"}],
        "steps": [],
    }
    program = rota.load(build(tmp_path, "", description), backend=backend)
    entry, w, sizes = program["main"], np.ones(16_000_000, np.uint8), []
    for _ in range(8):
        program.set_params({"w": w})
        entry(0), entry.map([0])
        sizes.append(int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]))
    assert (sizes[-1] - sizes[2]) * 1024 < w.nbytes


def test_on_a_resident_new_parameters_are_a_version(path, export):
    program = rota.load(path, backend="process")
    session, entry = program.session(), program["step"]
    entry(normal(WIDTH)), session.set_state({"count": 9})
    program.set_params({"gain": 0}, timeout=60)
    assert program.stats()["version"] == 2 and not entry(normal(WIDTH)).any()
    assert program.rollback() is True and program.stats()["kept_state"]
    assert (program.params["gain"], program.state["count"]) == (2, 2)
    program.set_params({"gain": 0})
    assert program.upgrade(path, reset=True) is False and not program.stats()["kept_state"]
    assert (program.params["gain"], program.state["count"], session.state["count"]) == (2, 0, 9)

    other = export(lambda state, x: (state + x, state), 1, state=5, sessions=True)
    program.upgrade(other, reset=True)
    for action in (lambda: program["step"], lambda: entry(0), lambda: session["step"]):
        with pytest.raises(rota.UnknownNameError, match=r"\(entries: main\)"):
            action()
    with pytest.raises(rota.InputError, match="other names or types"):
        session(1)
    session.reset()
    assert (session(1), session(1), program(1)) == (5, 6, 5)


def test_an_upgrade_never_moves_a_sessions_requests_to_the_programs_own_state(export):
    def version(fn):
        return export(fn, 0, state=0, sessions=True, batch=(1, 2))

    program = rota.load(version(lambda state, x: (state, x)), backend="process")
    adding = version(lambda state, x: (state + x, x))
    session = program.session()

    class LateArgument:
        def __array__(self, dtype=None, copy=None):
            program.upgrade(adding)
            return np.array(5, np.int32)

    assert session(LateArgument()) == 5
    assert (session.state, program.state) == (5, 0)

    for run in (session.map, functools.partial(program.map, sessions=[session] * 6)):
        program.rollback()
        with pytest.raises(rota.MapError, match='made entry "main" use the state') as caught:
            run(np.ones(6, np.int32), on_step=lambda index, _: index or program.upgrade(adding))
        assert caught.value.succeeded[0] and not caught.value.succeeded[-1]
        assert (session.state, program.state) == (5, 0)


def test_a_static_argument_is_left_out_or_the_same(load):
    @functools.partial(jax.jit, static_argnames=("power", "mode"))
    def raised(x, power, y, mode):
        return x**power + (y if mode == "add" else -y)

    program = load(raised, 1.0, 3, 1.0, mode="add")
    for args, kwargs in [
        ((2, 1), {}),
        ((2, 3, 1), {}),
        ((2, np.int8(3), 1, "add"), {}),
        ((2,), {"y": 1}),
        ((2, 3), {"y": 1, "mode": "add"}),
        ((2, 1), {"power": 3.0}),
    ]:
        assert program(*args, **kwargs) == 9
    assert program.map([2, 3], 3, [1, 1]).tolist() == [9, 28]
    with pytest.raises(rota.InputError, match='input "power": it is static: expected 3, got 4'):
        program(2, 4, 1)
    with pytest.raises(rota.InputError, match="expected 'add', got 'sub'"):
        program(2, 1, mode="sub")


def test_trees_that_do_not_fit_the_ports_fail_the_load(path):
    manifest, data = split_file(path)
    manifest["python"]["params"] = "leaf"
    with pytest.raises(rota.LoadError, match="pytrees"):
        rota.load(join_file(manifest, data))


def test_a_module_needs_numpy_alone(path, tmp_path):
    source = """
        import sys
        sys.modules.update(dict.fromkeys(["jax", "jaxlib", "ml_dtypes", "safetensors"]))
        import rota
        program = rota.load(sys.argv[1])
        program.set_params({"gain": 0})
        with program.session() as session:
            session.save_state(sys.argv[2])
            print(session["score"]([[1, 2, 3]] * 2)["each"].any())
    """
    assert python(source, path, tmp_path / "state.safetensors") == "False\n"


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("docs/python.md", "python")), {})
