"""Pytrees of arguments, results and state."""

import collections
import dataclasses
import enum
import importlib
import typing

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rota
from helpers import assert_same, ops_of, python


class Point(typing.NamedTuple):
    x: typing.Any
    y: typing.Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Body:
    mass: typing.Any
    place: typing.Any
    unit: str = dataclasses.field(default="kg", metadata={"static": True})


def double(tree):
    return jax.tree.map(lambda leaf: leaf * 2, tree)


ONE, TWO = np.float32(1), np.float32([2, 3])


@pytest.mark.parametrize(
    "tree",
    [
        {"b": [ONE, (TWO, None)], "a": {}, "c": ()},
        (ONE,),
        None,
        {3: ONE, 1: TWO},
        {("a", 1): ONE, ("a", 2): TWO},
        {"a.b": ONE, "a": {"b": TWO}, 'é/"\n': ONE},
        {"\0": ONE, "a": {frozenset("b"): TWO}},
        Point(ONE, [TWO]),
        Body(ONE, Point(TWO, None), "lb"),
        collections.OrderedDict(z=ONE, a=TWO),
        collections.namedtuple("Local", "p q")(ONE, TWO),
    ],
    ids=repr,
)
def test_structures_round_trip(load, tree):
    assert_same(load(double, tree)(double(tree)), double(double(tree)))


def test_a_node_is_a_dict_where_its_library_is_not_loaded(export):
    path = export(double, Body(ONE, Point(TWO, ONE)))
    source = """
        import sys, rota
        result = rota.load(sys.argv[1])({"mass": 4, "place": ([1, 1], 3)})
        assert "jax" not in sys.modules
        print(result["mass"], result["place"]["x"], result["place"]["y"])
    """
    assert python(source, path) == "8.0 [2. 2.] 6.0\n"


def test_arguments_may_be_named(load):
    program = load(lambda x, self: x - self, 1.0, 1.0)
    assert program(5, self=2) == program(self=2, x=5) == 3


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (({"w": ONE, "b": [ONE, None]},), {}, 'input "body" is missing'),
        (({"w": ONE}, Body(ONE, ONE)), {}, r'input "params\.b" is missing'),
        (({"w": ONE, "b": [ONE, None], "c": ONE}, Body(ONE, ONE)), {}, "unexpected key 'c'"),
        (({"w": ONE, "b": [ONE]}, Body(ONE, ONE)), {}, r'"params\.b": expected 2 items, got 1'),
        (({"w": ONE, "b": [ONE, ONE]}, Body(ONE, ONE)), {}, r'"params\.b\.1": expected None'),
        (
            ({"w": TWO, "b": [ONE, None]}, Body(ONE, ONE)),
            {},
            r'"params\.w": expected f32\[\], got f32\[2\]',
        ),
        (
            ({"w": ONE, "b": [ONE, None]}, Body(ONE, ONE, "lb")),
            {},
            '"body": its static fields differ',
        ),
        ((ONE, Body(ONE, ONE)), {}, '"params": expected a dict, got float32'),
        ((1, 2, 3), {}, r"expected 2 arguments \(params, body\), got 3"),
        ((1, 2), {"other": 3}, 'no input is named "other"'),
        ((1, 2), {"body": 3}, "given twice"),
    ],
)
def test_a_wrong_structure_is_named(load, args, kwargs, message):
    program = load(
        lambda params, body: params["w"] * body.mass, {"w": ONE, "b": [ONE, None]}, Body(ONE, ONE)
    )
    with pytest.raises(rota.InputError, match=message):
        program(*args, **kwargs)


def advance(state, x):
    new = {
        "a": state["b"],
        "b": state["a"],
        "n": state["n"] + 1,
        "log": state["log"].at[state["n"] % 4].set(x),
        "fixed": state["fixed"],
        "last": x,
        "zero": jnp.zeros(2),
    }
    return new, (state["a"] * x, state["n"], new["log"])


@pytest.mark.parametrize("in_place", [False, True])
def test_state_follows_jax(load, in_place):
    first = {
        "a": TWO,
        "b": -TWO,
        "n": np.int32(0),
        "log": np.zeros(4, np.float32),
        "fixed": ONE,
        "last": ONE,
        "zero": TWO,
    }
    program = load(advance, ONE, state=first, in_place=in_place)
    assert [port.name for port in program.inputs] == ["x"]
    state = jax.tree.map(jnp.asarray, first)
    for x in np.arange(1, 7, dtype=np.float32):
        state, expected = advance(state, x)
        assert_same(program(x), expected)
        assert_same(program.state, state)
    program.reset()
    assert_same(program.state, first)
    program.state = state
    assert_same(program(ONE), advance(state, ONE)[1])
    with pytest.raises(rota.InputError, match=r'state "state\.log": expected f32\[4\]'):
        program.state = {**first, "log": TWO}
    assert program.state["n"] == 7


def test_state_may_hold_a_key(load):
    def draw(key):
        key, used = jax.random.split(key)
        return key, jax.random.bits(used)

    program, key = load(draw, state=jax.random.key(3)), jax.random.key(3)
    for _ in range(3):
        key, expected = draw(key)
        assert_same(program(), expected)


@jax.tree_util.register_pytree_node_class
class Swapped(tuple):
    def tree_flatten(self):
        return self[::-1], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(children[::-1])


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Planet(Body):
    pass


def test_containers_are_never_matched_by_position_alone(load):
    assert load(lambda t: t[0] - t[1], Swapped((1.0, 1.0)))(Swapped((5.0, 1.0))) == 4
    backwards = collections.namedtuple("Backwards", "y x")
    assert load(lambda p: p.x - p.y, Point(1.0, 1.0))(backwards(x=5.0, y=1.0)) == 4
    with pytest.raises(rota.InputError, match="expected a Body, got Planet"):
        load(double, Body(ONE, ONE))(Planet(ONE, ONE, "lb"))


def test_a_cache_in_the_state_is_updated_without_a_copy(export):
    path = export(
        lambda cache, i: (cache.at[i].set(1.0), i + 1), 0, state=np.zeros((500, 64), np.float32)
    )
    assert "copy" not in ops_of(path)
    assert path.stat().st_size < 10_000


class Joint(enum.IntEnum):
    HIP = 1
    KNEE = 2


class Side(str, enum.Enum):  # noqa: UP042
    LEFT = "left"


Place = collections.namedtuple("Place", "joint side")


def test_keys_keep_their_classes(load):
    class Local(enum.StrEnum):
        ON = "on"

    class Flags(enum.IntFlag):
        A, B = 1, 2

    keys = [Joint.KNEE, Side.LEFT, Local.ON, Flags.A | Flags.B, np.str_("a"), np.int64(3), True]
    keys += [(Joint.HIP, (Side.LEFT, 2)), Place(Joint.HIP, "right")]
    for key in keys:
        result = load(lambda d: {"in": d}, {key: 1.0})({key: 2.0})
        assert [(repr(found), type(found)) for found in result["in"]] == [(repr(key), type(key))]


def test_an_enum_key_needs_only_its_module(export, tmp_path, monkeypatch):
    (tmp_path / "limbs.py").write_text("import enum\nclass Limb(enum.IntEnum):\n    ARM = 4\n")
    monkeypatch.syspath_prepend(tmp_path)
    path = export(lambda d: d, {importlib.import_module("limbs").Limb.ARM: 1.0})
    source = """
        import sys, rota
        program = rota.load(sys.argv[1])
        print(*map(repr, program({4: 2.0})), program.inputs[0].name)
        sys.path.append(sys.argv[2])
        import limbs
        print(*map(repr, program({limbs.Limb.ARM: 2.0})), "jax" in sys.modules)
    """
    assert python(source, path, tmp_path) == "4 d.4\n<Limb.ARM: 4> False\n"


@dataclasses.dataclass
class Model:
    """As in MJX, flattening makes hashable copies of the static fields."""

    gain: typing.Any
    table: typing.Any
    extra: typing.Any
    flattenings: typing.ClassVar[int] = 0


def _flatten_model(model):
    Model.flattenings += 1
    table = model.table
    static = (table.dtype.str, table.shape, table.tobytes(), repr(model.extra))
    return [(jax.tree_util.GetAttrKey("gain"), model.gain)], static


jax.tree_util.register_pytree_with_keys(
    Model, _flatten_model, lambda _, children: Model(*children, np.zeros(0), None)
)


class Opaque:
    def __init__(self):
        self.level = 1

    def __repr__(self):
        return str(self.level)


def make_model():
    return Model(ONE, np.arange(4, dtype=np.int32), [1, {"k": (np.ones(2),)}, Body(1, 2)])


def test_static_fields_that_have_not_changed_are_not_flattened_again(load):
    program = load(lambda model: model.gain * 2, make_model())
    assert program(make_model()) == 2
    before = Model.flattenings
    assert program(dataclasses.replace(make_model(), gain=np.float32(4))) == 8
    assert Model.flattenings == before


@pytest.mark.parametrize(
    "change",
    [
        "model.table[3] = 9",
        "model.table = model.table.reshape(2, 2)",
        "model.table = model.table.view(np.float32)",
        "model.extra.append(0)",
        "model.extra[0] = True",
        "model.extra[1]['k'][0][1] = 0",
        "model.extra[2].unit = 'lb'",
        "model.extra = np.ones(3)",
        "model.extra.append(model.extra)",
        "model.extra = Opaque()",
    ],
)
def test_a_static_field_that_changes_after_a_call_is_refused(model_program, change):
    model = make_model()
    assert model_program(model) == model_program(model) == 2
    exec(change, globals(), {"model": model})
    with pytest.raises(rota.InputError, match="its static fields differ"):
        model_program(model)


@pytest.fixture(scope="module")
def model_program(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.rota"
    rota.export(lambda model: model.gain * 2, make_model(), path=path, check=False)
    return rota.load(path)


def test_a_static_field_of_an_unknown_class_is_checked_every_time(load):
    model = Model(ONE, np.zeros(1), Opaque())
    program = load(lambda model: model.gain * 2, model)
    assert program(model) == program(model) == 2
    model.extra.level = 2
    with pytest.raises(rota.InputError, match="its static fields differ"):
        program(model)


@dataclasses.dataclass(repr=False)
class Settings(dict):
    name: str = "settings"


def test_a_static_dataclass_with_contents_beside_its_fields_is_checked_every_time(load):
    model = Model(ONE, np.zeros(1), Settings())
    program = load(lambda model: model.gain * 2, model)
    assert program(model) == program(model) == 2
    model.extra["level"] = 2
    with pytest.raises(rota.InputError, match="its static fields differ"):
        program(model)
