"""A module of C kernels over one log of digits, for the tests of served modules."""

import functools
import tempfile
from pathlib import Path

from helpers import build

FAIL, CRASH = -1, -2
BOUND = 8

SOURCE = """
    #include <stdint.h>
    #include <time.h>
    #define ARG(index) ((int64_t *)frame->args[index].data)
    #define ROWS(index, words) (frame->args[index].size / 8 / (words))
    #define LOG(index, row) (ARG(index) + (HAS_SESSIONS ? (row) * WORDS : 0))
    static void rest(int64_t ms) {
        if (ms > 0)
            nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, 0);
    }
    static const char *write_digit(int64_t *log, int64_t x) {
        *log = (int64_t)((uint64_t)*log * 10 + x);
        if (x == -2)
            __builtin_trap();
        return x == -1 ? "a negative x" : 0;
    }
    const char *append(const rota_kernel_frame *frame) {
        for (size_t row = 0; row < ROWS(0, 1); row++) {
            rest(ARG(1)[row]);
            const char *failure = write_digit(LOG(4, row), ARG(0)[row]);
            if (failure)
                return failure;
            int64_t *answer = ARG(3) + 3 * row;
            answer[0] = *LOG(4, row), answer[1] = *ARG(2), answer[2] = VERSION;
        }
        return 0;
    }
    const char *peek(const rota_kernel_frame *frame) {
        for (size_t row = 0; row < ROWS(2, 1); row++)
            ARG(2)[row] = *LOG(1, row) + ARG(0)[row];
        return 0;
    }
    const char *spell(const rota_kernel_frame *frame) {
        for (int i = 0; i < *(int32_t *)frame->args[0].data; i++) {
            write_digit(ARG(3), ARG(1)[i]);
            ARG(2)[i] = *ARG(3);
        }
        return 0;
    }
    const char *scale(const rota_kernel_frame *frame) {
        for (size_t row = 0; row < ROWS(5, 1); row++) {
            int count = ((int32_t *)frame->args[0].data)[row];
            ARG(5)[row] = ARG(3)[0] + ARG(3)[1];
            for (int i = 0; i < 2 * count; i++)
                ARG(5)[row] += ARG(4)[row * 2 * BOUND + i] = ARG(1)[row * 2 * BOUND + i] * *ARG(2);
        }
        return 0;
    }
    const char *begin(const rota_kernel_frame *frame) {
        ARG(2)[0] = *ARG(0), ARG(2)[1] = *ARG(1);
        return 0;
    }
    /* With sessions each step appends how many are left, and the step with 3 left fails. */
    const char *step(const rota_kernel_frame *frame) {
        int64_t *left = ARG(1);
        rest(left[1]);
        if (HAS_SESSIONS && write_digit(ARG(0), *left == 3 ? -1 : *left))
            return "three are left";
        *ARG(2) = *ARG(0);
        *(char *)frame->args[3].data = --*left <= 0;
        return 0;
    }"""


def ports(**types):
    return [{"name": name, "type": each} for name, each in types.items()]


def definition(name, inputs, outputs, reads, writes, **more):
    step = {"op": "kernel", "kernel": name.split(".")[-1], "inputs": reads, "outputs": writes}
    return {"name": name, "inputs": inputs, "outputs": outputs, "steps": [step], **more}


@functools.cache
def notes(sessions=True, version=1, padding=0, is_reversed=False, bound=BOUND):
    """The file's bytes. It has no main, and its `gain` is its version.

    `append` adds the digit `x` after `ms`, and answers with the log, the gain and the version; FAIL
    and CRASH spoil the log first. `spell` adds any number of digits. `peek` only reads, `scale`
    uses no state, and `count` is iterative.
    """
    rows, sizes, number = {"batch": [1, 4]}, {"sizes": {"n": bound}}, "i64[]"
    entries = [
        definition(
            "append",
            ports(x=number, ms=number),
            ports(answer="i64[3]"),
            ["x", "ms", "gain"],
            ["answer", "log"],
            **(rows if sessions else {}),
        ),
        definition("peek", ports(x=number), ports(seen=number), ["x", "log"], ["seen"], **rows),
        definition(
            "spell",
            ports(xs="i64[n]"),
            ports(logs="i64[n]"),
            ["@sizes", "xs"],
            ["logs", "log"],
            **sizes,
        ),
        definition(
            "scale",
            ports(xs="i64[n,2]"),
            ports(ys="i64[n,2]", total=number),
            ["@sizes", "xs", "gain", "bias.pair"],
            ["ys", "total"],
            **rows,
            **sizes,
        ),
        {"name": "count", "member": ports(left="i64[2]"), "max_steps": 100},
        definition("count.begin", ports(times=number, ms=number), [], ["times", "ms"], ["left"]),
        definition(
            "count.step",
            [],
            ports(seen=number, done="bool[]"),
            [] if sessions else ["log"],
            ["log"] * sessions + ["left", "seen", "done"],
        ),
    ]
    macros = {"VERSION": version, "HAS_SESSIONS": +sessions, "WORDS": 1 + padding, "BOUND": bound}
    description = {
        "cflags": [f"-D{name}={value}" for name, value in macros.items()],
        "place": "pin",
        "params": [
            {"name": "gain", "type": number, "value": version},
            {"name": "bias.pair", "type": "i64[2]", "value": [0, 0]},
        ],
        "state": [*ports(log=f"i64[{1 + padding}]"), {"name": "tag", "type": number, "value": 7}],
        "sessions": sessions,
        "entries": entries[::-1] if is_reversed else entries,
    }
    with tempfile.TemporaryDirectory() as directory:
        return build(Path(directory), SOURCE, description).read_bytes()


def request(inputs, session=None, start=False, end=False, **parameters):
    """A body for `generate`."""
    if session is not None:
        parameters |= {"sequence_id": session, "sequence_start": start, "sequence_end": end}
    return {**inputs, "parameters": parameters}


class Notes:
    """Calls the module, which a server has as "notes"."""

    def __init__(self, find_server):
        self.find_server = find_server

    def ask(self, entry, inputs, *session, route="generate", **parameters):
        body = request(inputs, *session, **parameters)
        return self.find_server().ask("POST", f"/v2/models/notes.{entry}/{route}", body)

    def must(self, entry, inputs, *session, **parameters):
        status, reply = self.ask(entry, inputs, *session, **parameters)
        assert status == 200, reply
        return reply

    def try_append(self, x, *session, **parameters):
        return self.ask("append", {"x": x, "ms": 0}, *session, **parameters)

    def append(self, x, *session, **parameters):
        return self.must("append", {"x": x, "ms": 0}, *session, **parameters)["answer"][0]

    def peek(self, *session, **parameters):
        return self.must("peek", {"x": 0}, *session, **parameters)["seen"]

    def is_gone(self, session):
        status, reply = self.ask("peek", {"x": 0}, session)
        return status == 400 and "is unknown, has ended, or expired" in reply["error"]
