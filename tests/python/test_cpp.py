"""include/rota/rota.hpp"""

import pytest

from helpers import BUILD, command
from hosts import compile_host, output_of

HOST = r"""
#include "halve.h"
#include <rota/rota.hpp>

#include <array>
#include <cassert>
#include <iostream>
#include <vector>

template <class Action> void print_refusal(Action action) {
    try {
        action();
    } catch (const rota::Error &error) {
        std::cout << rota_status_name(error.status()) << ": " << error.what() << '\n';
    }
}

static_assert(!std::is_copy_constructible_v<rota::Instance>);
static_assert(!std::is_copy_constructible_v<rota::Owned<halve_instance>>);
static_assert(!std::is_constructible_v<rota::Span<float>, const std::vector<float> &>);
static_assert(!std::is_constructible_v<rota::Span<float>, std::vector<double> &>);
static_assert(std::is_convertible_v<rota::Span<float>, rota::Span<const float>>);

static void gains(const std::string &home) {
    rota::Pool pool(2);
    rota::Program program(home + "/gains.rota");
    float kp = 8;
    rota_named_tensor params[] = {{"kp", {{ROTA_F32, 0, nullptr}, &kp}}};
    rota::Program copy = program;
    program = program.with_params(params);
    const rota_entry *entry = program.entry();
    rota::Instance first(program, pool.get());
    program = {};
    rota::Instance instance = std::move(first);
    instance.input<float>(entry, "miss")[0] = 5;
    instance.call(entry);
    for (float push : instance.output<float>(entry, "push"))
        std::cout << push << '\n';
    print_refusal([&] { instance.input<double>(entry, "miss"); });
    print_refusal([&] { instance.input<float>(entry, "hit"); });
    print_refusal([&] { instance.call(copy.entry("main")); });
    print_refusal([&] { first.call(entry); });
    print_refusal([&] { copy.entry("step"); });
    print_refusal([&] { rota::Program("", 0); });
}

static void sessions(const std::string &home) {
    rota::Program program(home + "/sized.rota");
    rota::Instance instance(program);
    rota::Session session(program);
    const rota_entry *add = program.entry("add"), *read = program.entry("read");
    const std::vector<int32_t> x = {1, 2, 3};
    std::array<int32_t, 3> report;
    const int64_t three = 3, four = 4;
    std::vector inputs = {rota::tensor(x, {ROTA_I32, 1, &three})};
    std::array outputs = {rota::tensor(report, rota_entry_output(add, 0)->type)};
    rota_call_options options = rota::call_options();
    options.session = session.get();
    instance.call(add, inputs, outputs, &options);
    instance.call(read, &options);
    std::cout << instance.output<int32_t>(read, "out")[0] << '\n';
    assert(instance.try_call(add, inputs, outputs, nullptr, nullptr) == ROTA_OK);
    assert(instance.try_call(add, {}, outputs, nullptr, nullptr) == ROTA_INVALID);
    instance.reset();
    instance.call(read);
    std::cout << instance.output<int32_t>(read, "out")[0] << '\n';
    print_refusal([&] { rota::tensor(x, {ROTA_I32, 1, &four}); });
}

static void typed() {
    std::vector<rota::Owned<halve_instance>> all(1);
    rota::check(halve_load_embedded, &all[0], nullptr);
    all.resize(100);
    all[7] = std::move(all[0]);
    auto in = std::make_unique<halve_main_inputs>(halve_main_inputs{84});
    halve_main_outputs out;
    rota::check(halve_main, &all[7], in.get(), &out, nullptr);
    std::cout << out.half << '\n';
    print_refusal([&] { rota::check(halve_main, &all[0], in.get(), &out, nullptr); });
}

int main(int, char **argv) {
    gains(argv[1]);
    sessions(argv[1]);
    typed();
}
"""

EXPECTED = """20
invalid: "miss": expected elements of f64, got f32[]
invalid: no input is named "hit": the program has miss
invalid: the entry is null, or another program's
invalid: the instance is null
invalid: no entry is named "step"
bad program: not a Rota program: the file is empty
106
100
invalid: expected i32[4], got 3 elements
42
invalid: the instance is null
"""


@pytest.mark.parametrize(
    ("compiler", "flag"), [("g++", "-fsanitize=address,undefined"), ("clang++", "-std=c++20")]
)
def test_owners_and_spans(tmp_path, compiler, flag):
    command("header", BUILD / "tests/c/halve.rota", "-o", tmp_path / "halve.h", "--embed")
    host = compile_host(tmp_path, HOST, compiler=compiler, flags=[flag])
    assert output_of(host, BUILD / "tests/c") == EXPECTED
