"""Writes what this release stores to tests/fixtures/VERSION, for later releases to open.

Every program comes with three calls in a row, and their right outputs. The stored server and fleet
have answered the first two.
"""

import base64
import json
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import rota
from fleets import Fleet
from helpers import ROOT, build, command, normal
from serving import Server

FIXTURES = ROOT / "tests/fixtures"
BASELINE = {"cpu": "x86-64-v2"}
PREFIX = "/rota/default/"
PARTS = 4
SESSION = {"sequence_id": "kept"}

WEIGHTS, TAPS = normal(8, 16), normal(4, 2, 3)


def function(x):
    return {"y": jnp.tanh(x @ WEIGHTS), "sum": x.sum()}


def operations(x):
    """It has a step of most kinds."""
    square = x[:16].reshape(4, 4)
    values, indices = lax.top_k(x, 3)
    return {
        "product": x.reshape(32, 32) @ x.reshape(32, 32)[:, :2],
        "filtered": lax.conv(x[:16].reshape(1, 2, 8), TAPS, (2,), "SAME"),
        "spectrum": jnp.fft.rfft(x[:12]).real,
        "factor": jnp.linalg.cholesky(square @ square.T + 4 * jnp.eye(4)),
        "sorted": jnp.sort(x[:9]),
        "values": values,
        "indices": indices,
        "grown": lax.while_loop(lambda y: y < 100, lambda y: y * 3, jnp.abs(x[0]) + 1),
        "halved": lax.while_loop(lambda y: y[0] > 1, lambda y: jnp.sort(y / 2), jnp.abs(x[:4]) + 9),
        "chosen": lax.cond(x[1] > 0, jnp.sort, jnp.negative, x[:4]),
    }


def stateful(state, x):
    after = {"total": state["total"] + x, "calls": state["calls"] + 1}
    return after, after


def sized(params, x):
    return {"y": jnp.tanh(x @ params["weights"]), "mean": x.mean(0)}


def begin(x):
    return x, 0


def halve(member):
    left, steps = member[0] // 2, member[1] + 1
    return (left, steps), {"steps": steps}, left == 0


def advance(level, x):
    return level + x


def part(level, index):
    return {"rows": level + 10 * index + jnp.arange(6).reshape(2, 3)}


KERNEL = """
    const char *twice(const rota_kernel_frame *frame) {
        for (int i = 0; i < 3; i++)
            ((int *)frame->args[1].data)[i] = 2 * ((const int *)frame->args[0].data)[i];
        return 0;
    }"""


def make_programs(into, scratch):
    """Returns each one's calls, as JAX itself answers them."""
    vectors = [normal(8, seed=seed) for seed in range(3)]
    signals = [np.round(normal(1024, seed=seed)) for seed in range(3)]
    tables = [normal(rows, 8, seed=rows) for rows in (3, 1, 4)]
    counts = np.int32([5, 70, 900])
    state = {"total": np.int32(1000), "calls": np.int32(0)}

    rota.export(function, vectors[0], path=into / "function.rota", batch=(1, 4), **BASELINE)
    rota.export(operations, signals[0], path=into / "operations.rota", **BASELINE)
    rota.export(
        stateful, counts[0], path=into / "stateful.rota", state=state, place="pin", **BASELINE
    )
    rota.export(
        stateful, counts[0], path=into / "sessions.rota", state=state, sessions=True, **BASELINE
    )
    rota.export(
        sized,
        tables[0],
        path=into / "sized.rota",
        params={"weights": WEIGHTS},
        shapes=["n, _"],
        sizes={"n": 4},
        cpu=[BASELINE["cpu"], "wasm"],
    )
    rota.export_iterative(
        begin, halve, counts[0], path=into / "iterative.rota", batch=(1, 2), **BASELINE
    )
    rota.export_frames(
        advance,
        part,
        np.int32(100),
        counts[0],
        PARTS,
        path=into / "frames.rota",
        place="split",
        **BASELINE,
    )
    description = {
        "cpu": "x86-64",
        "cflags": ["-g0"],
        "ldflags": ["-s", "-Wl,-z,noseparate-code"],
        "inputs": [{"name": "x", "type": "i32[3]"}],
        "outputs": [{"name": "out.y", "type": "i32[3]"}],
        "steps": [{"op": "kernel", "kernel": "twice", "inputs": ["x"], "outputs": ["out.y"]}],
    }
    shutil.copy(build(scratch / "kernel", KERNEL, description), into / "kernel.rota")

    def frame(level):
        return {"rows": np.concatenate([part(level, index)["rows"] for index in range(PARTS)])}

    calls = {
        "function": [(x, function(x)) for x in vectors],
        "operations": [(x, operations(x)) for x in signals],
        "stateful": [(x, state := stateful(state, x)[1]) for x in counts],
        "iterative": [(x, {"steps": int(x).bit_length()}) for x in counts],
        "frames": list(zip(counts, map(frame, 100 + counts.cumsum()), strict=True)),
        "kernel": [(counts + turn, {"y": 2 * (counts + turn)}) for turn in range(3)],
        "sized": [(x, sized({"weights": WEIGHTS}, x)) for x in tables],
    }
    calls["sessions"] = calls["stateful"]
    return jax.tree.map(lambda array: np.asarray(array).tolist(), calls)


def load(server, path, query=""):
    """By upload, so that the index names no path."""
    server.must("PUT", f"/rota/programs/{path.stem}{query}", path.read_bytes())


def keep_directory(server, into):
    """Without its secrets, and what lasts only while it runs."""
    into.mkdir(parents=True)
    shutil.copy(server.state / "index.json", into)
    for folder in "programs", "state":
        shutil.copytree(server.state / folder, into / folder)


def make_state_directory(into, scratch, calls):
    server = Server(scratch)
    try:
        for name in "stateful", "frames":
            load(server, into / f"{name}.rota", "?queue=77")
            for x, _ in calls[name][:2]:
                server.call(name, x=x)
        load(server, into / "sessions.rota")
        for turn, (x, _) in enumerate(calls["sessions"][:2]):
            server.call("sessions", x=x, parameters={**SESSION, "sequence_start": turn == 0})
        for name in "kernel", "iterative":
            server.must("PUT", "/rota/programs/upgraded", (into / f"{name}.rota").read_bytes())
        load(server, into / "kernel.rota")
        server.must("POST", "/rota/programs/kernel/stop")
    finally:
        server.stop()
    keep_directory(server, into / "state")


def records_in(etcd):
    def encoded(text):
        return base64.b64encode(text.encode()).decode()

    wanted = {"key": encoded(PREFIX), "range_end": encoded(PREFIX[:-1] + "0")}
    return [
        {
            "key": base64.b64decode(pair["key"]).decode(),
            "revision": int(pair["mod_revision"]),
            "value": json.loads(base64.b64decode(pair["value"])),
        }
        for pair in etcd.post("/v3/kv/range", wanted)["kvs"]
    ]


def make_fleet(into, scratch, calls):
    fleet = Fleet(scratch)
    try:
        a, b = fleet.form(2)
        for name, mode, spec in ("stateful", "pin", "b"), ("frames", "split", "b:3,a:1"):
            load(a, into / f"{name}.rota")
            a.place(name, mode, spec)
            for x, _ in calls[name][:2]:
                a.call(name, x=x)
        reports = [each for each in records_in(fleet.etcd) if "/reports/" in each["key"]]
        for name, member in ("a", a), ("b", b):
            member.stop()
            keep_directory(member, into / "fleet" / name)
        records = {"lasting": records_in(fleet.etcd), "reports": reports}
    finally:
        fleet.close()
    (into / "fleet/etcd.json").write_text(json.dumps(records, separators=(",", ":")) + "\n")


def main():
    into = FIXTURES / command("--version").split()[-1]
    if into.exists():
        sys.exit(f"{into} is there already, and a release's fixtures never change")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        made = scratch / "made"
        made.mkdir()
        calls = make_programs(made, scratch)
        (made / "calls.json").write_text(json.dumps(calls, separators=(",", ":")) + "\n")
        make_state_directory(made, scratch, calls)
        make_fleet(made, scratch, calls)
        shutil.copytree(made, into)
    print(f"Wrote {into}")


if __name__ == "__main__":
    main()
