"""rota_instance_lock_memory, by the kernel's own counts of faults and of locked memory."""

import os
import re
import resource

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rota
from helpers import BUILD, normal
from hosts import PRELUDE, compile_host, output_of

HOST = r"""
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

static rota_program *program;
static char **words;

static long faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

static long locked_kibibytes(void) {
    char line[256];
    long amount = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        sscanf(line, "VmLck: %ld", &amount);
    fclose(status);
    return amount;
}

static bool has(const char *word) {
    for (char **each = words; *each; each++)
        if (strcmp(*each, word) == 0)
            return true;
    return false;
}

static long faults_in_calls(rota_instance *instance, rota_session *session) {
    long before = faults();
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < rota_program_entry_count(program); i++) {
            const rota_entry *entry = rota_program_entry(program, i);
            rota_deadline deadline = round ? rota_after(60000000000) : ROTA_NO_DEADLINE;
            OK(rota_call(instance, entry, rota_instance_inputs(instance, entry),
                         rota_entry_input_count(entry), rota_instance_outputs(instance, entry),
                         rota_entry_output_count(entry),
                         ROTA_CALL_OPTIONS(.deadline = deadline, .session = session), &error));
        }
        OK(rota_instance_reset(instance, &error));
    }
    return faults() - before;
}

static rota_instance *locked_instance(void) {
    rota_instance *instance;
    OK(rota_instance_create(program, NULL, &instance, &error));
    OK(rota_instance_lock_memory(instance, &error));
    return instance;
}

static void share(void) {
    rota_instance *first = locked_instance();
    long one = locked_kibibytes();
    rota_instance *second = locked_instance();
    long two = locked_kibibytes();
    rota_instance_destroy(first);
    for (int i = 0; i < 50; i++)
        rota_instance_destroy(locked_instance());
    long left = locked_kibibytes();
    long count = faults_in_calls(second, NULL);
    rota_instance_destroy(second);
    rota_program_release(program);
    printf("%ld %ld %ld %ld %ld", count, one, two, left, locked_kibibytes());
}

static int descend(int depth) {
    volatile char frame[4096] = {0};
    return depth ? descend(depth - 1) + frame[0] : 0;
}

static void *count(void *unused) {
    rota_pool *pool = NULL;
    rota_instance *instance;
    rota_session *session = NULL;
    if (has("pool"))
        OK(rota_pool_create(2, &pool, &error));
    OK(rota_instance_create(program, pool, &instance, &error));
    if (has("session")) {
        OK(rota_session_create(program, &session, &error));
        OK(rota_session_lock_memory(session, &error));
    }
    if (!has("unlocked") && rota_instance_lock_memory(instance, &error))
        printf("%s: %s\n", rota_status_name(error.status), error.message);
    printf("%ld", faults_in_calls(instance, session));
    return has("descend") && descend(1500) ? NULL : unused;
}

int main(int argc, char **argv) {
    words = argv + (argc > 0);
    OK(rota_program_load(argv[1], &program, &error));
    if (has("params")) {
        float gain = 3;
        rota_program *first = program;
        rota_named_tensor named = {"gain", ROTA_SCALAR(ROTA_F32, &gain)};
        OK(rota_program_with_params(first, &named, 1, &program, &error));
        rota_program_release(first);
    }
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 160 << 10);
    if (has("share"))
        share();
    else if (!has("thread"))
        count(NULL);
    else
        assert(!pthread_create(&thread, &small, count, NULL) && !pthread_join(thread, NULL));
}
"""
MIB = 1024  # in KiB


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    source = f"#include <rota/rota.h>\n{PRELUDE}{HOST}"
    flags = ["-D_GNU_SOURCE", "-Wl,-z,now"]
    return compile_host(tmp_path_factory.mktemp("host"), source, flags=flags)


def has_capability():
    with open("/proc/self/status") as status:
        return int(re.search(r"CapEff:\s*(\w+)", status.read())[1], 16) >> 14 & 1  # CAP_IPC_LOCK


def limited(kibibytes):
    """A command's prefix."""
    dropping = ["setpriv", "--bounding-set=-ipc_lock"] if os.getuid() == 0 else []
    return ["prlimit", f"--memlock={kibibytes << 10}", *dropping]


@pytest.fixture(autouse=True)
def _may_lock():
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if not has_capability() and 0 <= limit < 8 << 20:
        pytest.skip("this machine lets a process lock less than 8 MiB")


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    """It has packed and prepared weights, a table, state, libm's functions and a library step."""
    table = normal(20_000)

    def step(params, state, x):
        hidden = jnp.tanh((x + state["h"]) @ params["w"]) * jnp.exp(params["bias"])
        looked_up = jnp.asarray(table)[state["at"] + jnp.arange(0, 19_000, 500)].sum()
        new = {"h": jnp.sin(hidden) * params["gain"], "at": state["at"] + 1}
        return new, (jnp.sort(hidden, 1)[:, 0], looked_up, jnp.arctan2(looked_up, 2.0))

    path = tmp_path_factory.mktemp("controller") / "controller.rota"
    params = {"w": normal(300, 300), "bias": normal(300), "gain": np.float32(1)}
    state = {"h": normal(128, 300), "at": np.int32(0)}
    rota.export(
        step, normal(128, 300), params=params, state=state, sessions=True, path=path, check=False
    )
    return path


@pytest.mark.parametrize("way", ["", "pool", "thread", "session", "params"])
def test_no_call_faults_not_even_the_first(host, controller, way):
    assert output_of(host, controller, way) == "0"
    assert int(output_of(host, controller, way, "unlocked")) > 20


@pytest.mark.parametrize("name", ["gains", "stripes"])
def test_c_kernels_and_frames(host, name):
    assert output_of(host, BUILD / f"tests/c/{name}.rota") == "0"


def test_sizes_batches_and_an_iterative_entry(host, export_module):
    def begin(x):
        return jnp.cumsum(x), jnp.int32(0)

    def step(member):
        x, count = member
        return (jnp.cos(x), count + 1), x, count >= 3

    entries = {
        "sums": rota.Entry(jnp.cumsum, normal(9), shapes=["n"], sizes={"n": (9000,)}, batch=(1, 2)),
        "settle": rota.Entry(begin, normal(5000), step=step, batch=(1, 2)),
    }
    path = export_module(entries, check=False)
    assert output_of(host, path) == "0"
    assert int(output_of(host, path, "unlocked")) > 20


def test_a_cache_stays_in_memory_through_a_reset(host, export):
    def step(state, x):
        cache = jax.lax.dynamic_update_slice(state["cache"], x[None] + 1, (state["at"], 0))
        return {"cache": cache, "at": state["at"] + 7}, cache[state["at"] // 2]

    state = {"cache": np.zeros((150, 1024), np.float32), "at": np.int32(100)}
    path = export(step, normal(1024), state=state)
    assert output_of(host, path) == "0"
    assert int(output_of(host, path, "unlocked")) > 0


def test_instances_that_share_a_program(host, controller):
    faults, one, two, left, after = map(int, output_of(host, controller, "share").split())
    instance, weights = two - one, 300 * 300 * 4 // 1024
    assert faults == 0 and instance > 300
    assert one <= left < one + instance / 2
    assert after < left - instance - weights


@pytest.mark.parametrize("kibibytes", [0, 64, 2 * MIB])
def test_a_refusal_names_the_limit_and_leaves_the_instance_usable(host, controller, kibibytes):
    refusal, _ = output_of(*limited(kibibytes), host, controller).split("\n")
    pattern = rf"limit: cannot lock (\d+) KiB: RLIMIT_MEMLOCK allows the process {kibibytes} KiB.*"
    needed = int(re.fullmatch(pattern, refusal)[1])
    assert output_of(*limited(needed), host, controller) == "0"


def test_the_stack_may_still_grow_past_the_limit(host):
    assert output_of(*limited(6 * MIB), host, BUILD / "tests/c/gains.rota", "descend") == "0"


def test_wasm_is_refused(host, export):
    path = export(lambda x: x + 1, normal(4), cpu="wasm")
    assert output_of(host, path).startswith("unsupported: cannot lock wasmtime's memory")
