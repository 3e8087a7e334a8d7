"""The JavaScript module's interface, in Node."""

import gzip
import json
import re
import subprocess
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rota
from helpers import ROOT, assert_same, command, join_file, normal, split_file
from javascript import NODE, node, package
from pages import blocks

WASM = {"cpu": "wasm", "check": False}
WEIGHT = normal(3, 4)


def embed(params, state, points):
    return state, {"each": points @ params["weight"], "sum": points.sum() * params["gain"]}


def add(params, state, amount):
    total = state["total"] + params["gain"] * amount
    return {"total": total, "calls": state["calls"] + 1}, total


def newton(params, state, square):
    def is_far(x):
        return ~(abs(x * x - square) < 1e-4)

    root = jax.lax.while_loop(is_far, lambda x: (x + square / x) / 2, square)
    return {"total": root, "calls": state["calls"] + 1}, root


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    path = tmp_path_factory.mktemp("js") / "bank.rota"
    entries = {
        "embed": rota.Entry(embed, normal(2, 3), shapes=["n, _"], sizes={"n": (2, 5)}),
        "add": rota.Entry(add, 0.0, batch=(1, 4)),
        "newton": rota.Entry(newton, 0.0),
        "same": rota.Entry(
            lambda params, state, flag, count, half: (state, (flag, count, half)),
            np.zeros(2, bool),
            np.zeros((2, 2), np.int8),
            np.float16(0),
        ),
    }
    options = {"params": {"weight": WEIGHT, "gain": 1.0}, "state": {"total": 0.0, "calls": 0}}
    rota.export_module(entries, sessions=True, path=path, **options, **WASM)
    return path


def on(path, body, **given):
    return node(f"const program = await load(path);\n{body}", path=path, **given)


def test_the_package_is_small_and_uses_simd():
    sent = [*package().glob("*.js"), package() / "rota.wasm"]
    assert sum(len(gzip.compress(path.read_bytes(), 6)) for path in sent) < 300_000
    code, f32x4_mul, f64x2_mul = sent[-1].read_bytes(), b"\xfd\xe6\x01", b"\xfd\xf2\x01"
    assert code.count(f32x4_mul) > 1000 and code.count(f64x2_mul) > 300
    described = json.loads((package() / "package.json").read_text())
    assert described["version"] == rota.__version__ and "dependencies" not in described


def test_it_describes_itself(bank):
    facts = on(bank, "return { ...program, entries: Object.keys(program.entries) }")
    assert facts["kind"] == "stateful" and facts["entries"] == ["embed", "add", "newton", "same"]
    assert [(port["name"], port["type"]) for port in facts["state"] + facts["params"]] == [
        ("state.calls", "i32[]"),
        ("state.total", "f32[]"),
        ("gain", "f32[]"),
        ("weight", "f32[3,4]"),
    ]
    embed, add = on(bank, "return [program.entries.embed, program.entries.add]")
    assert embed["inputs"] == [
        {"name": "points", "dtype": "f32", "shape": [5, 3], "axes": ["n", None], "type": "f32[n,3]"}
    ]
    assert (embed["kind"], embed["sizes"], add["batchSizes"]) == ("function", {"n": 5}, [1, 4])


def test_inputs_by_position_and_by_name_in_any_form(bank):
    small, large = normal(2, 3), normal(5, 3)
    *by_position, by_name = on(
        bank,
        """const { embed } = program.entries;
        const rows = [0, 3].map((at) => [...small.data.slice(at, at + 3)]);
        const within = new Float32Array([9, ...small.data, 9]).subarray(1, 7);
        const flat = rows.flat();
        const forms = [small, small.data, within, rows, flat, { data: flat, shape: [2, 3] }];
        return [...forms.map((form) => embed.call([form])), embed.call({ points: large.data })];""",
        small=small,
        large=large,
    )
    for outputs in by_position:
        assert_same(outputs, [small @ WEIGHT, small.sum()], 1e-6)
    assert_same(by_name, {"out.each": large @ WEIGHT, "out.sum": large.sum()}, 1e-6)

    same = (
        "return program.entries.same.call([Uint8Array.of(7, 0), [[-128, 1n], [true, 127]], half])"
    )
    expected = [np.array([True, False]), np.int8([[-128, 1], [1, 127]]), np.float16(1.5)]
    assert_same(on(bank, same, half=np.float16(1.5)), expected)


MISTAKES = {
    "program.call()": 'none is named "main": use one of embed, add, newton, same',
    "add.call([])": "expected 1 inputs (amount), got 0",
    "add.call(Float32Array.of(1))": "the inputs (amount) come in an array, or in an object by name",
    "add.call({})": 'input "amount" is missing',
    "add.call({ amout: 1 })": 'no input is named "amout": the entry has amount',
    "add.call(['1'])": 'input "amount": expected numbers, got string',
    "add.call([undefined])": 'input "amount": expected numbers, got undefined',
    "add.call([Float64Array.of(1)])": 'input "amount": expected f32[], got f64[]',
    "add.call([[1, 2]])": 'input "amount": expected f32[], got f32[2]',
    "add.call([1], { timeout: NaN })": "a timeout is a number of milliseconds, 0 or more",
    "add.map([[1], [[1, 2]]])": 'request 1: input "amount": expected f32[], got f32[2]',
    "add.map([[1], [1]], { sessions: [program, program] })": "expected 2 different sessions",
    "add.map([[1]], { sessions: [{}] })": "the sessions must be this program's",
    "[...add.steps([1])]": 'entry "add" is not iterative',
    "embed.call([new Float32Array(18)])": "got f32[6,3]",
    "embed.call([new Float32Array(7)])": "expected f32[n,3], got f32[7]",
    "embed.call([[[1, 2, 3], [4]]])": "its rows differ in length",
    "embed.call([{ data: [1], shape: [2, 3] }])": "f32[2,3] needs 6 numbers, and the data has 1",
    "embed.call([{ data: [], shape: [2 ** 32 + 2, 0] }])": "got f32[4294967298,0]",
    "embed.call([{ data: [], shape: [-1] }])": "a shape is an array of up to 32 whole numbers",
    "same.call([[0, 0], [0, 0, 0, 128], 0])": 'input "count": 128 is out of range for i8',
    "same.call([[0, 0], [0, 0, 0, 0.5], 0])": 'input "count": 0.5 is no i8',
    "same.call([[0, 0], [0, 0, 0, 0], 0])": "give the bits of f16 elements, in a Uint16Array",
    "program.setState({ total: 1, cals: 1 })": 'no state is named "cals": the program has state.',
    "program.getParams(['gian'])": 'no parameter is named "gian": the program has gain, weight',
    "program.setParams({ gain: 5, weight: [1] })": '"weight": expected f32[3,4], got f32[1]',
}


def test_mistakes_are_named_and_change_nothing(bank):
    actions = ", ".join(f"await failure(() => {action})" for action in MISTAKES)
    failures, (total,) = on(
        bank, f"const {{ add, embed, same }} = program.entries; return [[{actions}], add.call([2])]"
    )
    for words, failure in zip(MISTAKES.values(), failures, strict=True):
        assert failure.startswith("invalid: ") and words in failure
    assert total == 2


def test_state_sessions_and_parameters(bank):
    on(
        bank,
        """const add = (on, amount) => on.entries.add.call([amount])[0].data[0];
        const [first, second] = [program.session(), program.session()];
        assert.deepEqual([add(program, 1), add(first, 20), add(program, 1)], [1, 20, 2]);

        program.setParams({ gain: 3 });
        assert.deepEqual([add(program, 1), add(first, 1), add(second, 1)], [5, 23, 3]);
        assert.deepEqual(program.getParams().weight, weight);

        second.setState(first.getState());
        first.reset();
        program.setState({ total: 100 });
        assert.deepEqual([add(program, 0), add(first, 1), add(second, 0)], [100, 3, 23]);
        const calls = { dtype: "i32", shape: [], data: Int32Array.of(3) };
        assert.deepEqual(second.getState(["calls"]), { calls });

        first.close();
        first.close();
        assert.equal(await failure(() => add(first, 1)), "closed: the session is closed");
        program.close();
        assert.equal(await failure(() => second.getState()), "closed: the program is closed");
        second.close();""",
        weight=WEIGHT,
    )


def test_maps(bank):
    points = [normal(length, 3, seed=seed) for seed, length in enumerate([5, 2, 5])]
    shared, apart, again, sized = on(
        bank,
        """const { add, embed } = program.entries;
        const amounts = [1, 2, 3, 4, 5, 6].map((amount) => [amount]);
        const sessions = amounts.map(() => program.session());
        assert.deepEqual(add.map([]), []);
        return [add.map(amounts), add.map(amounts, { sessions }), add.map(amounts, { sessions }),
                embed.map(points.map((each) => [each]))];""",
        points=points,
    )
    amounts = np.arange(1, 7)[:, None]
    assert np.array_equal([shared, apart, again], [amounts.cumsum(0), amounts, 2 * amounts])
    assert_same(sized, [[each @ WEIGHT, each.sum()] for each in points], 1e-6)


def test_a_timeout_stops_a_loop_and_leaves_the_state(bank):
    failure, state, (root,) = on(
        bank,
        """const { add, newton } = program.entries;
        add.call([7]);
        return [await failure(() => newton.call([NaN], { timeout: 20 })), program.getState(),
                newton.call([9], { timeout: 60000 })];""",
    )
    assert failure == "expired: the call's deadline passed"
    assert state == {"state.calls": 1, "state.total": 7} and root == pytest.approx(3, 1e-4)


def test_memory_is_steady_results_outlive_its_growth_and_closing_frees_it(bank):
    on(
        bank,
        """const work = () => {
          const session = program.session();
          program.setParams({ weight });
          session.entries.embed.map([[weight.data.slice(0, 6)]]);
          session.setState(program.getState());
          assert.throws(() => session.entries.add.call([[1, 2]]));
          session.close();
        };
        const [kept] = program.entries.add.call([5]);
        for (let i = 0; i < 20; i++) work();
        const settled = program.memoryBytes;
        for (let i = 0; i < 500; i++) work();
        assert.equal(program.memoryBytes, settled);

        program.entries.add.map(Array(20000).fill([1]));
        assert(program.memoryBytes > settled);
        assert.deepEqual(kept.data, Float32Array.of(5));

        const { instantiate } = WebAssembly;
        let memory;
        WebAssembly.instantiate = async (...all) => {
          const made = await instantiate(...all);
          memory ??= new WeakRef(made.exports.memory);
          return made;
        };
        const other = await load(path);
        const session = other.session();
        session.entries.add.call([1]);
        const isFreed = async () => (await new Promise(setImmediate), gc(), !memory.deref());
        assert(!(await isFreed()));
        other.close();
        assert(await isFreed());
        assert.equal(other.memoryBytes, 0);
        session.close();""",
        weight=WEIGHT,
    )


def test_iterative_programs(tmp_path):
    def step(count):
        return count - 1, 10 * count, count == 1

    path = tmp_path / "down.rota"
    rota.export_iterative(
        lambda count: count, step, 3, batch=(1, 2), max_steps=9, path=path, **WASM
    )
    on(
        path,
        """const { main } = program;
        const numbers = (all) => Array.from(all, ([{ data }]) => data[0]);
        assert.deepEqual(numbers([program.call([4])]), [10]);
        assert.deepEqual(numbers(main.steps([3])), [30, 20, 10]);
        assert.deepEqual(numbers(main.map([[9], [1], [4], [2], [7]])), [10, 10, 10, 10, 10]);

        const limit = "the request was not done when it reached its limit of steps (max_steps)";
        assert.equal(await failure(() => program.call([10])), `limit: ${limit}`);
        assert.equal(await failure(() => [...main.steps([10])]), `limit: ${limit}`);
        assert.equal(await failure(() => main.map([[2], [3], [10]])), `limit: request 2: ${limit}`);

        const overtaken = main.steps([5]);
        overtaken.next();
        assert.deepEqual(numbers(main.steps([2])), [20, 10]);
        assert.match(await failure(() => overtaken.next()), /^cancelled: another iterative/);
        assert.match(await failure(() => program.entries.begin.map([[1]])), /one stage/);""",
    )


def test_frames(tmp_path):
    def part(phase, index):
        return phase + 100 * index + jnp.arange(6.0).reshape(2, 3)

    path = tmp_path / "frames.rota"
    rota.export_frames(
        lambda phase, speed: phase + speed, part, 0.0, 0.0, parts=4, path=path, **WASM
    )
    (frame,), (third,), state, [(later,)] = on(
        path,
        """program.entries.advance.call([0.25]);
        return [program.call([0.25]), program.entries.part.call([2]), program.getState(),
                program.main.map([[1]])];""",
    )
    assert_same(frame, np.concatenate([part(0.5, index) for index in range(4)]))
    assert_same([third, later], [frame[4:6], frame + 1])
    assert_same(state["frame_number"], np.uint64(2))


UNRULY = """
    #include <rota/kernel.h>

    static int deepen(volatile char *above) {
        volatile char room[4096];
        room[0] = above[0];
        return above[0] ? deepen(room) + room[0] : 0;
    }

    static const char *first(void) { return "told to fail"; }
    static const char *(*volatile reasons[])(void) = {first};

    const char *obey(const rota_kernel_frame *frame) {
        int order = *(int *)frame->args[0].data;
        *(int *)frame->args[1].data += 1;
        *(int *)frame->args[2].data = *(int *)frame->args[1].data;
        if (order == 1) __builtin_trap();
        if (order == 2) *(volatile int *)0xFFFFFF00 = 1;
        if (order == 3) deepen((volatile char[]){1});
        return order == 4 ? reasons[0]() : 0;
    }
"""


def test_a_trap_costs_one_call(tmp_path):
    kernel = {"op": "kernel", "kernel": "obey", "inputs": ["order"], "outputs": ["count", "out"]}
    described = {
        "inputs": [{"name": "order", "type": "i32[]"}],
        "outputs": [{"name": "out", "type": "i32[]"}],
        "state": [{"name": "count", "type": "i32[]"}],
        "steps": [{"op": "while", "count": 1, "body": [kernel]}],
    }
    (tmp_path / "kernels.c").write_text(textwrap.dedent(UNRULY))
    (tmp_path / "program.json").write_text(json.dumps(described))
    command("build", tmp_path, "--cpu", "wasm", "-o", tmp_path / "unruly.rota")
    failures, counts = on(
        tmp_path / "unruly.rota",
        """const failures = new Set(), counts = [];
        for (let round = 0; round < 50; round++) {
          for (const order of [1, 2, 3, 4])
            failures.add(await failure(() => program.call([order])));
          counts.push(program.call([0])[0].data[0]);
        }
        const isTrap = ({ cause }) => cause instanceof WebAssembly.RuntimeError;
        assert.throws(() => program.call([1]), isTrap);
        return [[...failures], counts];""",
    )
    assert failures == [
        "failed: a kernel trapped: unreachable",
        "failed: a kernel trapped: memory access out of bounds",
        'failed: kernel "obey": told to fail',
    ]
    assert counts == list(range(1, 51))


def test_sources(bank):
    node(
        """const { createServer } = await import("node:http");
        const { pathToFileURL } = await import("node:url");
        const bytes = readFileSync(path);
        const server = createServer((request, reply) =>
          request.url === "/bank" ? reply.end(bytes) : reply.writeHead(404).end());
        await new Promise((done) => server.listen(0, "127.0.0.1", done));
        const home = `http://127.0.0.1:${server.address().port}`;
        const within = Uint8Array.from([0, ...bytes]).subarray(1);
        for (const source of [pathToFileURL(path), `${home}/bank`, fetch(`${home}/bank`), within,
                              within.slice().buffer, new Blob([bytes])]) {
          assert.equal((await load(source)).entries.add.call([2])[0].data[0], 2);
        }
        await load(path, { runtime });
        await load(path, { runtime: await WebAssembly.compile(readFileSync(runtime)) });

        const refusal = (...all) => failure(() => load(...all));
        assert.equal(await refusal(`${home}/lost`),
          `not found: ${home}/lost: cannot fetch: the server answered 404`);
        assert.match(await refusal(`${path}.lost`), /^not found: .*bank.rota.lost: cannot open/);
        assert.match(await refusal(7), /^invalid: expected a URL/);
        assert.match(await refusal(new Uint8Array()), /^bad program: .*the file is empty/);
        assert.match(await refusal(bytes.subarray(0, 999)), /^bad program: truncated/);
        assert.match(await refusal(path, { runtime: path }), /^unsupported: cannot compile/);
        within[999] ^= 1;
        assert.equal(await refusal(within), "bad program: damaged: the checksum does not match");
        server.closeAllConnections();
        server.close();""",
        path=bank,
        runtime=package() / "rota.wasm",
    )


def refusals(tmp_path, *contents):
    paths = [tmp_path / f"{index}.rota" for index in range(len(contents))]
    for path, each in zip(paths, contents, strict=True):
        path.write_bytes(each)
    return node("return Promise.all(paths.map((path) => failure(() => load(path))))", paths=paths)


def test_files_that_cannot_run_here(tmp_path, export, bank):
    manifest, data = split_file(bank)
    load_from_frame = b"\x20\x00\x28"
    at = data.index(load_from_frame, manifest["code"]["module"]["offset"])
    native, damaged = refusals(
        tmp_path,
        export(jnp.negative, 0.0, cpu="aarch64").read_bytes(),
        join_file(manifest, data[:at] + b"\xff" + data[at + 1 :]),
    )
    assert re.match('unsupported: .*for aarch64, .*wasm32. Export it with cpu="wasm"', native)
    assert damaged.startswith("bad program: code: ")


def with_steps(*steps, **scratch):
    buffers = [{"name": name, "type": kind} for name, kind in scratch.items()]
    entry = {"inputs": [], "outputs": [], "scratch": buffers, "steps": steps}
    return join_file({"cpu": {"arch": "wasm32", "features": []}, "entries": [entry]}, b"")


def test_what_needs_openblas_is_refused(tmp_path):
    step = {"op": "lapack", "routine": "potrf", "lower": True, "info": "info"}
    step["a"] = step["out"] = {"buffer": "a", "strides": [1, 65]}
    (refusal,) = refusals(tmp_path, with_steps(step, a="f32[65,65]", info="i32[]"))
    assert re.match("unsupported: .*potrf needs OpenBLAS", refusal)


def test_sizes_past_32_bits_are_refused_and_never_wrap(tmp_path):
    """Cut to 32 bits, each would be a small and valid program."""
    gib, wrapped = f"u8[{2**30}]", "limit: the program needs memory past the limit of 32-bit"

    def copy(**part):
        return with_steps(
            {"op": "copy", "from": {"buffer": "a", **part}, "to": "b"}, a="u8[2]", b="u8[2]"
        )

    window = {"op": "pooling", "input": "a", "out": "b", "kind": "max", "shape": [1]}
    sort = {"op": "sort", "operands": ["a"], "axis": 0, "order": "total"}
    cases = [
        (with_steps(a=f"u8[{2**32 + 1}]"), "past the limit of 1 GiB for a tensor"),
        (with_steps(a="f32[65536,65536]"), "past the limit of 1 GiB for a tensor"),
        (with_steps(a=gib, b=gib, c=gib, d=gib), wrapped),
        (with_steps(a=gib, b=gib, c=gib), "no memory: cannot reserve 322"),
        (with_steps(sort, a=f"u8[{2**28}]"), wrapped),
        (copy(offset=2**32), '"offset" is past the limit of 32-bit addresses'),
        (copy(strides=[2**32 + 1]), '"strides" is past the limit of 32-bit addresses'),
        (with_steps({"op": "while", "count": 2**32, "body": []}), '"count" is past the limit'),
        (
            with_steps(
                {**window, "windows": [{"stride": 2**32 + 1}]}, a="f32[1,2,1]", b="f32[1,2,1]"
            ),
            "a window reaches past the limit of 2^30 positions",
        ),
    ]
    found = refusals(tmp_path, *(contents for contents, _ in cases))
    for (_, words), refusal in zip(cases, found, strict=True):
        assert words in refusal


@pytest.mark.long
def test_addresses_past_2_gib(tmp_path):
    """WebAssembly gives those to JavaScript as negative numbers."""
    large = [{"name": name, "type": f"u8[{3 << 28}]"} for name in "ab"]
    ports = {key: [{"name": key, "type": f"u8[{1 << 24}]"}] for key in ("inputs", "outputs")}
    entry = {
        **ports,
        "scratch": large[:1],
        "steps": [{"op": "copy", "from": "inputs", "to": "outputs"}],
    }
    manifest = {"cpu": {"arch": "wasm32", "features": []}, "state": large[1:], "in_place": True}
    (tmp_path / "large.rota").write_bytes(join_file({**manifest, "entries": [entry]}, b""))
    on(
        tmp_path / "large.rota",
        """assert(program.memoryBytes > 2 ** 31);
        const bytes = new Uint8Array(1 << 24).map((_, index) => index % 251);
        const session = program.session();
        for (const outputs of [session.call([bytes]), ...program.main.map([[bytes], [bytes]])])
          assert.equal(Buffer.compare(outputs[0].data, bytes), 0);
        assert.match(await failure(() => [program.session(), program.session()]), /^no memory/);
        assert.equal(session.call([bytes])[0].data[7], 7);""",
    )


@pytest.fixture
def project(tmp_path):
    """Where the package is installed, as npm would link it."""
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules/rota").symlink_to(package())
    return tmp_path


def test_the_page_on_browsers(project, monkeypatch):
    monkeypatch.chdir(project)
    exec(blocks("docs/browser.md", "python")[0], {})
    script = "\n".join(blocks("docs/browser.md", "js"))
    (project / "page.mjs").write_text(script)
    printed = subprocess.check_output([NODE, "page.mjs"], text=True, timeout=120)
    assert printed.splitlines() == re.findall(r"console\.log.*// (.*)", script)

    # It must also be right as TypeScript, and each line that is marked must be wrong.
    (project / "page.mts").write_text(script + (ROOT / "tests/js/types.mts").read_text())
    options = ["--strict", "--noEmit", "--module", "node16", "--target", "es2022"]
    checked = subprocess.run(["tsc", *options, "page.mts"], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")


def test_the_types_have_every_member(bank):
    declared = (package() / "rota.d.ts").read_text()

    def members(*names):
        bodies = [
            re.search(rf"interface {name} .*?^}}", declared, re.S | re.M)[0] for name in names
        ]
        return sorted({*re.findall(r"^  (?:readonly )?(\w+)[(:<]", "".join(bodies), re.M)})

    assert on(
        bank,
        """const members = (of) => of === Object.prototype ? [] :
          [...Object.getOwnPropertyNames(of), ...members(Object.getPrototypeOf(of))];
        return [program, program.session(), program.entries.add, program.state[0]].map((each) =>
          [...new Set(members(each))].filter((name) => name !== "constructor").sort());""",
    ) == [members("Program", "Session"), members("Session"), members("Entry"), members("Port")]
