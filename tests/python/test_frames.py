"""Frames programs, and `place=`."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rota
from helpers import ROOT, assert_same, build, command, normal, split_file
from rota._jax.lowering import Function

PARTS = 4
WEIGHT = normal(64, 128) / 8
STATE = {"field": normal(8, 64), "key": jax.random.key(1), "ticks": 0}
INPUT = {"push": normal(64), "gain": 0.5}


def advance(state, controls):
    key, now = jax.random.split(state["key"])
    field = jnp.tanh(state["field"] @ WEIGHT)[:, :64] + controls["gain"] * controls["push"]
    field += jax.random.uniform(now, field.shape)
    return {"field": field, "key": key, "ticks": state["ticks"] + 1}


def part(state, index):
    rows = jax.lax.dynamic_slice_in_dim(state["field"], 2 * index, 2)
    return {
        "aligned": rows @ WEIGHT,
        "empty": rows[:0],
        "odd": (jnp.sort(state["field"][0])[:5] * index, state["ticks"]),
        "looped": jax.lax.fori_loop(
            0, index, lambda _, sum_: sum_ + state["field"][1, :3], rows[0, :3]
        ),
    }


def joined(parts):
    return jax.tree.map(lambda *leaves: np.concatenate(list(map(np.atleast_1d, leaves))), *parts)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    path = tmp_path_factory.mktemp("frames") / "scene.rota"
    rota.export_frames(advance, part, STATE, INPUT, parts=PARTS, path=path, place="split")
    return path


def test_frames_agree_with_jax(scene):
    program, state = rota.load(scene), STATE
    draw = jax.jit(part)
    for number in (1, 2):
        state = jax.jit(advance)(state, INPUT)
        expected = joined([draw(state, np.int32(index)) for index in range(PARTS)])
        assert_same(program(controls=INPUT), expected, 1e-5)
        assert program.state["frame_number"] == number
    assert_same(program.state["state"], {**state, "key": jax.random.key_data(state["key"])}, 1e-5)


def test_a_frame_is_bit_equal_to_its_parts_elsewhere(scene):
    whole, owner, follower = rota.load(scene), rota.load(scene), rota.load(scene, threads=1)
    for _ in range(2):
        assert owner.call(INPUT, entry="advance") is None
        follower.state = owner.state
        parts = [follower.call(index, entry="part") for index in range(PARTS)]
        assert_same(whole(INPUT), joined(parts))
        assert_same(follower.state, whole.state)


def test_the_frame_number_is_part_of_the_state(scene):
    program = rota.load(scene)
    program.state = {"state": STATE, "frame_number": 2**40}
    program(INPUT)
    before = program.state
    assert (before["frame_number"], before["frame_number"].dtype) == (2**40 + 1, np.uint64)
    with pytest.raises(rota.DeadlineError):
        program.call(INPUT, timeout=0)
    with pytest.raises(rota.InputError, match='"index": expected a part from 0 to 3, got 4'):
        program.call(PARTS, entry="part")
    assert_same(program.state, before)
    program.reset()
    assert program.state["frame_number"] == 0


def test_the_functions_share_their_weights(scene):
    manifest, data = split_file(scene)
    assert [each["type"] for each in manifest["constants"]].count("f32[64,128]") == 1
    assert data.count(WEIGHT.tobytes()) == 1


def test_inspect_shows_the_kind_the_parts_and_the_place(scene):
    shown = command("inspect", scene)
    for line in ("frames, 4 parts", "place      split", "frame_number: u64[]", "f32[8,128]"):
        assert line in shown


def test_no_input_and_state_in_place(tmp_path):
    path = tmp_path / "count.rota"
    options = {"parts": 32, "path": path, "in_place": True, "cpu": "x86-64-v2"}
    rota.export_frames(lambda n, _: n + 100, lambda n, index: n + index, 0, None, **options)
    manifest, _ = split_file(path)
    assert manifest["in_place"] and "avx" not in manifest["cpu"]["features"]
    program = rota.load(path)
    assert program(None).tolist() == list(range(100, 132))
    assert program().tolist() == list(range(200, 232))
    assert json.loads(command("run", path)) == {"out": list(range(100, 132))}


def test_the_self_check_sees_a_wrong_part(tmp_path, monkeypatch):
    def keep(n, _):
        return n

    lower = Function._lower
    monkeypatch.setattr(
        Function,
        "_lower",
        lambda *args: lower(*args).replace("stablehlo.add", "stablehlo.subtract"),
    )
    with pytest.raises(rota.ExportError, match='"out" differs from JAX'):
        rota.export_frames(keep, lambda n, index: n + index, 0, None, path=tmp_path / "f.rota")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        *(({"parts": parts}, "parts= must be .* 1 to 32") for parts in (0, 33, 2.0, True, None)),
        ({"advance": 3}, "expected a function for advance"),
        ({"part": None}, "expected a function for part"),
        ({"state": None}, "at least one array"),
        ({"state": jax.ShapeDtypeStruct((), np.float32)}, "needs values"),
        ({"advance": lambda state, x: (state, x)}, "the state goes in as"),
        ({"advance": lambda state, x: jnp.zeros(2)}, r"comes back as f32\[2\]"),
        ({"part": lambda state, index: None}, "returns no arrays"),
        ({"part": lambda state, index: jnp.zeros(index)}, "JAX cannot trace part"),
        ({"advance": lambda state: state}, r"trace advance\(state, input\)"),
        ({"part": lambda state, index: jax.lax.rng_uniform(state, 9.0, (2,))}, "Keep a key"),
        ({"place": "moon"}, 'place= must be "pin" or "split"'),
    ],
)
def test_bad_arguments_are_refused(tmp_path, changes, cause):
    arguments = {"advance": jnp.add, "part": jnp.multiply, "state": 0.0, "example_input": 1.0}
    with pytest.raises(rota.ExportError, match=cause):
        rota.export_frames(**{**arguments, **changes}, path=tmp_path / "f.rota")
    assert not list(tmp_path.iterdir())


def test_only_state_can_be_pinned_and_only_frames_split(export):
    def count(n):
        return n + 1, n

    assert "place      pin" in command("inspect", export(count, state=0, place="pin"))
    with pytest.raises(rota.ExportError, match="export_frames"):
        export(count, state=0, place="split")
    with pytest.raises(rota.ExportError, match="goes with state="):
        export(count, 0, place="pin")
    with pytest.raises(rota.ExportError, match="goes with state="):
        export(lambda state: (state, 1), state={}, place="pin")


def test_the_documented_c_program(tmp_path):
    section = (ROOT / "docs/c-kernels.md").read_text().partition("## Frames")[2]
    description, source = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    program = rota.load(build(tmp_path / "c", source, json.loads(description)))
    program(0.5)
    frame = program(0.25)
    assert (frame.shape, frame[0, 0], frame[239, 319]) == ((240, 320), 2.75, 241.75)
    assert program.state == {"phase": 0.75, "frame_number": 2}
