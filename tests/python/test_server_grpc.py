"""gRPC as Triton's client and the standard stubs speak it."""

import asyncio
import contextlib
import itertools
import queue
import signal
import subprocess
import threading

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from google.protobuf import json_format
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from helpers import build
from limits import limit
from outside_clients import run_client
from serving import COUNTDOWN, HALVE, UNRULY, Server, adder, endless, until

ECHO, SEGFAULT = 0, 7  # unruly's orders
LARGE = 3_000_000
TYPED = {
    "bool": ("bool", "bool"),
    "i8": ("int8", "int"),
    "i16": ("int16", "int"),
    "i32": ("int32", "int"),
    "i64": ("int64", "int64"),
    "u8": ("uint8", "uint"),
    "u16": ("uint16", "uint"),
    "u32": ("uint32", "uint"),
    "u64": ("uint64", "uint64"),
    "f32": ("float32", "fp32"),
    "f64": ("float64", "fp64"),
}


def echoing(directory, name, types):
    """Each input comes back as the output of its name in upper case."""
    description = {
        "inputs": [{"name": key, "type": each} for key, each in types.items()],
        "outputs": [{"name": key.upper(), "type": each} for key, each in types.items()],
        "steps": [{"op": "copy", "from": key, "to": key.upper()} for key in types],
    }
    return build(directory / name, "", description).rename(directory / f"{name}.rota")


def summing(directory):
    """Each session has its own total."""
    source = """
        #include <stdint.h>
        const char *add(const rota_kernel_frame *frame) {
            int64_t *total = frame->args[2].data;
            *(int64_t *)frame->args[1].data = *total += *(const int64_t *)frame->args[0].data;
            return 0;
        }"""
    description = {
        "sessions": True,
        "inputs": [{"name": "x", "type": "i64[]"}],
        "outputs": [{"name": "sum", "type": "i64[]"}],
        "state": [{"name": "total", "type": "i64[]"}],
        "steps": [{"op": "kernel", "kernel": "add", "inputs": ["x"], "outputs": ["sum", "total"]}],
    }
    return build(directory / "sums", source, description).rename(directory / "sums.rota")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="module")
def forever(programs):
    return endless(programs)


@pytest.fixture(scope="module")
def server(tmp_path_factory, programs, forever):
    every = echoing(programs, "every", {name: f"{name}[3]" for name in TYPED})
    large = echoing(programs, "large", {"x": f"f32[{LARGE}]"})
    named = [HALVE, COUNTDOWN, UNRULY, forever, every, large, summing(programs)]
    started = Server(tmp_path_factory.mktemp("s"), *named, "--grpc-port=0")
    yield started
    started.stop()


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.grpc) as opened:
        yield opened


@pytest.fixture
def stub(server):
    sizes = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(server.grpc, sizes) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def tensors(**arrays):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


def message(model, id="", **arrays):
    made = service_pb2.ModelInferRequest(model_name=model, id=id)
    for name, x in arrays.items():
        made.inputs.add(name=name, datatype=np_to_triton_dtype(x.dtype), shape=x.shape)
        made.raw_input_contents.append(x.tobytes())
    return made


def halve(client, *numbers, **options):
    return client.infer("halve", tensors(x=np.int32(numbers)), **options).as_numpy("half").tolist()


def as_owner(server):
    return {"authorization": server.owner["Authorization"]}


@contextlib.contextmanager
def refused(code, words=""):
    with pytest.raises((InferenceServerException, grpc.RpcError)) as caught:
        yield
    error = caught.value
    is_plain = isinstance(error, grpc.RpcError)
    assert (str(error.code()) if is_plain else error.status()) == str(code), error
    assert words in (error.details() if is_plain else error.message())


def counted(server, name, outcome):
    prefix = f'rota_requests_total{{program="{name}",outcome="{outcome}"}} '
    lines = server.must("GET", "/metrics").decode().splitlines()
    return sum(int(line.removeprefix(prefix)) for line in lines if line.startswith(prefix))


def is_idle(server, name):
    return f'rota_active_rows{{program="{name}"}} 0\n' in server.must("GET", "/metrics").decode()


# Descriptions


def test_it_is_off_unless_asked_for_and_a_taken_port_is_named(serve, server):
    port = server.grpc.split(":")[1]
    with pytest.raises(AssertionError, match=f"port {port} .--grpc-port names another"):
        serve("--grpc-port", port)
    assert serve().grpc is None


def test_descriptions_are_those_of_http(server, client):
    """The same JSON, through protobuf's own reader, gives the same message."""

    def assert_as(path, given, method="GET", key=None):
        said = server.must(method, path)
        assert given == json_format.ParseDict({key: said} if key else said, type(given)())

    assert client.is_server_live() and client.is_server_ready() and halve(client, 2) == [1]
    assert_as("/v2", client.get_server_metadata())
    for name in ("halve", "countdown", "every", "sums"):
        assert client.is_model_ready(name) and client.is_model_ready(name, "1")
        assert_as(f"/v2/models/{name}", client.get_model_metadata(name, "1"))
        assert_as(f"/v2/models/{name}/config", client.get_model_config(name).config)
        assert_as(f"/v2/models/{name}/stats", client.get_inference_statistics(name))
    assert_as("/v2/models/stats", client.get_inference_statistics())
    assert_as("/v2/repository/index", client.get_model_repository_index(), "POST", "models")
    assert client.get_model_config("halve").config.input[0].data_type == model_config_pb2.TYPE_INT32


@pytest.mark.parametrize("name", ["nothing", "halve\0", "halve.x", "é% \n", "n" * 5000, ""])
def test_a_model_that_is_not_there(client, name):
    assert not client.is_model_ready(name)
    for ask in (client.get_model_metadata, client.get_model_config):
        with refused(StatusCode.NOT_FOUND, name if "%" in name else ""):
            ask(name)
    with refused(StatusCode.NOT_FOUND):
        client.infer(name, tensors(x=np.int32([2])))


def test_another_version_and_calls_that_it_lacks(client):
    assert not client.is_model_ready("halve", "2")
    with refused(StatusCode.NOT_FOUND, "at version 1, not 2"):
        halve(client, 2, model_version="2")
    with refused(StatusCode.UNIMPLEMENTED, "shared memory is not supported"):
        client.get_system_shared_memory_status()
    with refused(StatusCode.UNIMPLEMENTED, "no such method"):
        client.get_log_settings()


# ModelInfer


def test_a_request_and_its_labels(client):
    result = client.infer("halve", tensors(x=np.int64([4, 8])), request_id="é1", priority=1)
    said = result.get_response()
    assert (said.model_name, said.model_version, said.id) == ("halve", "1", "é1")
    assert result.as_numpy("half").tolist() == [2, 4] and result.as_numpy("half").dtype == np.int32


def extremes(dtype):
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.array([True, False, True])
    bounds = np.finfo(dtype) if kind == "f" else np.iinfo(dtype)
    return np.array([bounds.min, 1, bounds.max], dtype)


def typed_message():
    made = service_pb2.ModelInferRequest(model_name="every")
    for name, (dtype, field) in TYPED.items():
        tensor = made.inputs.add(name=name, datatype=np_to_triton_dtype(np.dtype(dtype)), shape=[3])
        getattr(tensor.contents, f"{field}_contents").extend(extremes(dtype).tolist())
    return made


def test_every_type_raw_and_typed(stub):
    arrays = {name: extremes(dtype) for name, (dtype, _) in TYPED.items()}
    for asked in (message("every", **arrays), typed_message()):
        result = triton.InferResult(stub.ModelInfer(asked))
        for name, x in arrays.items():
            np.testing.assert_array_equal(result.as_numpy(name.upper()), x, strict=True)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda m: m.inputs[1].contents.int_contents.__setitem__(0, 128), 'input "i8"'),
        (lambda m: m.inputs[3].contents.int_contents.pop(), "needs 3 elements, and it has 2"),
        (lambda m: m.inputs[3].contents.fp32_contents.append(1), "fp32_contents is only for FP32"),
        (lambda m: m.inputs[3].ClearField("contents"), 'input "i32"'),
        (lambda m: m.raw_input_contents.append(b"abc"), "raw_input_contents too"),
        (lambda m: m.inputs[0].shape.extend([1] * 40), 'input "bool"'),
        (lambda m: m.inputs[0].shape.__setitem__(0, -3), 'input "bool"'),
        (lambda m: m.inputs.pop(), 'input "f64" is missing'),
        (lambda m: m.outputs.add(name="other"), 'no output is named "other"'),
        (lambda m: setattr(m.parameters["priority"], "int64_param", -1), "priority"),
        (lambda m: m.inputs[0].parameters["shared_memory_region"], "shared memory"),
    ],
)
def test_a_bad_request_is_named_and_counted(server, stub, spoil, words):
    asked, before = typed_message(), counted(server, "every", "failed")
    spoil(asked)
    with refused(StatusCode.INVALID_ARGUMENT, words):
        stub.ModelInfer(asked)
    assert counted(server, "every", "failed") == before + 1


def test_chosen_outputs_and_classes(client):
    arrays = {name: extremes(dtype) for name, (dtype, _) in TYPED.items()}
    wanted = [triton.InferRequestedOutput("U8", class_count=2), triton.InferRequestedOutput("I8")]
    result = client.infer("every", tensors(**arrays), outputs=wanted)
    assert [each.name for each in result.get_response().outputs] == ["U8", "I8"]
    assert result.as_numpy("U8").tolist() == [b"255:2", b"1:1"]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_a_large_tensor(client, compression):
    x = np.arange(LARGE, dtype=np.float32) % 1000
    result = client.infer("large", tensors(x=x), compression_algorithm=compression)
    np.testing.assert_array_equal(result.as_numpy("X"), x)


def test_a_kernels_error_and_a_crash(client):
    with refused(StatusCode.INTERNAL, "cannot be halved"):
        halve(client, 2, 3)
    with refused(StatusCode.INTERNAL, "SEGV"):
        client.infer("unruly", tensors(order=np.int64([SEGFAULT, 0])))
    assert client.infer("unruly", tensors(order=np.int64([ECHO, 5]))).as_numpy("result")[0] == 5


def test_deadlines_and_cancels_end_the_request(server, client):
    never = tensors(until=np.int64([2**39]))
    for options in ({"client_timeout": 0.2}, {"timeout": 50_000}):
        with refused(StatusCode.DEADLINE_EXCEEDED):
            client.infer("endless", never, **options)
        until(lambda: is_idle(server, "endless"))
    before = counted(server, "endless", "cancelled")
    call = client.async_infer("endless", never, lambda result, error: None)
    until(lambda: not is_idle(server, "endless"))
    assert halve(client, 6) == [3]
    call.cancel()
    until(lambda: is_idle(server, "endless"))
    assert counted(server, "endless", "cancelled") == before + 1


def test_asyncio_with_more_calls_than_a_connection_takes_at_once(server):
    async def run():
        async with triton_aio.InferenceServerClient(server.grpc) as client:
            assert await client.is_model_ready("halve")
            numbers = range(1, limit("MAX_CALLS_PER_CONNECTION") + 200)
            calls = [client.infer("halve", tensors(x=np.int32([2 * n]))) for n in numbers]
            assert [each.as_numpy("half")[0] for each in await asyncio.gather(*calls)] == [*numbers]

            async def requests():
                yield {"model_name": "countdown", "inputs": tensors(start=np.int32([3]))}

            steps = [each.as_numpy("total")[0] async for each, _ in client.stream_infer(requests())]
            assert steps == [3, 5, 6]

    asyncio.run(run())


def test_kserves_client(server):
    script = """
        import asyncio, sys
        import numpy as np
        from kserve import InferenceGRPCClient, InferInput, InferRequest
        from kserve.protocol.infer_type import RequestedOutput

        async def run():
            async with InferenceGRPCClient(sys.argv[1]) as client:
                assert await client.is_server_live() and await client.is_server_ready()
                assert await client.is_model_ready("halve")
                raw = InferInput("x", [2], "INT32")
                raw.set_data_from_numpy(np.int32([2, 4]))
                typed = InferInput("x", [2], "INT64", data=[6, 8])
                for x, wanted in ((raw, None), (typed, [RequestedOutput("half")])):
                    asked = InferRequest("halve", [x], "7", parameters={"priority": 1},
                                         request_outputs=wanted)
                    answer = await client.infer(asked)
                    print(answer.id, answer.model_name, answer.outputs[0].as_numpy().tolist())

        asyncio.run(run())"""
    assert run_client(script, server.grpc) == "7 halve [1, 2]\n7 halve [3, 4]\n"


# ModelStreamInfer


@contextlib.contextmanager
def streaming(client, **options):
    heard = queue.SimpleQueue()
    client.start_stream(lambda result, error: heard.put(error or result), **options)
    yield lambda: heard.get(timeout=60)
    client.stop_stream()
    assert heard.empty()


def parameters_of(response):
    values = response.parameters.items()
    return {key: getattr(each, each.WhichOneof("parameter_choice")) for key, each in values}


def test_steps_and_the_final_response(client):
    with streaming(client) as hear:
        start = tensors(start=np.int32([2]))
        client.async_stream_infer("countdown", start, request_id="a")
        assert [hear().as_numpy("total").tolist() for _ in range(2)] == [[2], [3]]
        client.async_stream_infer(
            "countdown", start, request_id="b", enable_empty_final_response=True
        )
        heard = [hear().get_response() for _ in range(3)]
    assert [(each.id, len(each.outputs)) for each in heard] == [("b", 3), ("b", 3), ("b", 0)]
    assert [parameters_of(each) for each in heard] == [
        {"step": 1, "row": 0, "triton_final_response": False},
        {"step": 2, "row": 0, "triton_final_response": False},
        {"triton_final_response": True},
    ]


def test_many_more_requests_than_the_queue_holds_are_answered_in_order(stub):
    """Among them are a slow one, refusals and failures."""
    asked = [message("large", "0", x=np.ones(LARGE, np.float32))]
    asked += [
        message("halve" if n % 7 else "none", str(n), x=np.int32([n])) for n in range(1, 3000)
    ]
    heard = list(stub.ModelStreamInfer(iter(asked), compression=grpc.Compression.Gzip))
    assert [each.infer_response.id for each in heard] == [each.id for each in asked]
    for n, each in enumerate(heard[1:], 1):
        assert parameters_of(each.infer_response) == {"triton_final_response": True}
        if n % 7 == 0 or n % 2:
            assert ("cannot be halved" if n % 7 else 'named "none"') in each.error_message
        else:
            assert each.infer_response.raw_output_contents == [np.int32(n // 2).tobytes()]


@pytest.mark.parametrize("id", ["", "i" * 70_000], ids=["small", "decoded by a thread"])
def test_a_stream_waits_for_room_in_a_short_queue(serve, id):
    server = serve(HALVE, "--queue=8", "--linger=0.002", "--grpc-port=0")
    asked = [message("halve", id, x=np.int32([2, 4, 6]))] * 200
    with grpc.insecure_channel(server.grpc) as channel:
        heard = list(
            service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter(asked))
        )
    assert len(heard) == len(asked)
    for each in heard:
        assert each.infer_response.raw_output_contents == [np.int32([1, 2, 3]).tobytes()], (
            each.error_message
        )


def test_another_programs_answer_makes_no_room_for_a_stream(serve, forever):
    server = serve(HALVE, forever, "--queue=4", "--grpc-port=0")
    asked = [message("halve", x=np.int32([2])), message("endless", until=np.int64([300] * 3))] * 5
    with grpc.insecure_channel(server.grpc) as channel:
        heard = list(
            service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter(asked))
        )
    assert {each.error_message for each in heard} == {""} and len(heard) == 5 * 901


def test_a_failure_can_end_the_stream(stub):
    asked = [message("halve", x=np.int32([n])) for n in (2, 3, 4)]
    heard = stub.ModelStreamInfer(iter(asked), metadata=[("triton_grpc_error", "true")])
    assert next(heard).infer_response.raw_output_contents == [np.int32(1).tobytes()]
    with refused(StatusCode.INTERNAL, "cannot be halved"):
        next(heard)


def test_a_sequence_on_a_stream_and_over_http(server, client):
    with streaming(client) as hear:
        for n, id in itertools.product(range(1, 40), ("a", 7)):
            client.async_stream_infer(
                "sums", tensors(x=np.int64([n])), sequence_id=id, sequence_start=n == 1
            )
        sums = [hear().as_numpy("sum").item() for _ in range(78)]
    assert sums[::2] == sums[1::2] == list(itertools.accumulate(range(1, 40)))
    assert server.call("sums", x=1, parameters={"sequence_id": 7})["sum"] == 781
    last = client.infer("sums", tensors(x=np.int64([1])), sequence_id=7, sequence_end=True)
    assert last.as_numpy("sum").item() == 782
    with refused(StatusCode.INVALID_ARGUMENT):
        client.infer("sums", tensors(x=np.int64([1])), sequence_id=7)


def test_a_streams_cancel_or_deadline_ends_its_requests(server, stub):
    asked = [message("endless", until=np.int64([2**39]))] * 2
    heard = stub.ModelStreamInfer(iter(asked))
    next(heard)
    heard.cancel()
    until(lambda: is_idle(server, "endless"))
    with refused(StatusCode.DEADLINE_EXCEEDED):
        list(stub.ModelStreamInfer(iter(asked), timeout=0.05))
    until(lambda: is_idle(server, "endless"))


# Control, security and life


def test_load_upgrade_and_unload(serve):
    server = serve("--grpc-port=0")
    owner, files = as_owner(server), {"file:1/model.rota": HALVE.read_bytes()}
    with triton.InferenceServerClient(server.grpc) as client:
        with refused(StatusCode.UNAUTHENTICATED, "Bearer"):
            client.load_model("halve", config="{}", files=files)
        with refused(StatusCode.INVALID_ARGUMENT, "not a Rota program"):
            client.load_model("halve", owner, "{}", {"file:1/model.rota": b"something else"})
        client.load_model("halve", owner, "{}", files)
        assert halve(client, 2) == [1]
        with refused(StatusCode.INVALID_ARGUMENT, "no_such_key"):
            client.load_model("halve", owner, '{"no_such_key": 1}')
        client.unload_model("halve", owner)
        assert not client.is_model_ready("halve")
        assert client.get_model_repository_index().models[0].state == "UNAVAILABLE"
        client.load_model("halve", owner)
        assert halve(client, 4) == [2]
        with refused(StatusCode.NOT_FOUND):
            client.load_model("nothing", owner)


def test_tls_and_tokens(serve, tmp_path):
    line = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    line += ["-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*line, "-keyout", "key", "-out", "pem"], check=True, cwd=tmp_path)
    (tmp_path / "token").write_text("sixteen-or-more-letters")
    flags = ["--tls-cert", tmp_path / "pem", "--tls-key", tmp_path / "key", "--grpc-port=0"]
    large = echoing(tmp_path, "large", {"x": f"f32[{LARGE}]"})
    server = serve(HALVE, large, *flags, "--request-token-file", tmp_path / "token")
    user = {"authorization": "Bearer sixteen-or-more-letters"}
    pem = str(tmp_path / "pem")
    with triton.InferenceServerClient(server.grpc, ssl=True, root_certificates=pem) as client:
        assert client.is_server_live() and client.is_server_ready()
        x = np.arange(LARGE, dtype=np.float32)
        for headers in (None, {"authorization": "Bearer sixteen-or-more-letterz"}):
            with refused(StatusCode.UNAUTHENTICATED):
                client.infer("large", tensors(x=x), headers=headers)
            with refused(StatusCode.UNAUTHENTICATED, 'metadata "authorization: Bearer'):
                client.get_model_repository_index(headers)
        with refused(StatusCode.UNAUTHENTICATED):
            client.unload_model("halve", user)
        with refused(StatusCode.PERMISSION_DENIED):
            halve(client, 2, headers={**user, "origin": "https://elsewhere.example"})
        assert halve(client, 2, headers=as_owner(server)) == [1]
        result = client.infer("large", tensors(x=x), headers=user)
        np.testing.assert_array_equal(result.as_numpy("X"), x)


def test_a_services_name_is_taken(server):
    named = [("grpc.default_authority", "rota.models.svc:8001")]
    with triton.InferenceServerClient(server.grpc, channel_args=named) as client:
        assert halve(client, 2) == [1]


def test_health_through_a_shutdown(serve):
    server, said = serve(HALVE, "--grpc-port=0"), health_pb2.HealthCheckResponse
    with grpc.insecure_channel(server.grpc) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        for name in ("", "liveness", "readiness", "inference.GRPCInferenceService"):
            assert health.Check(health_pb2.HealthCheckRequest(service=name)).status == said.SERVING
        with refused(StatusCode.NOT_FOUND):
            health.Check(health_pb2.HealthCheckRequest(service="halve"))
        with refused(StatusCode.RESOURCE_EXHAUSTED):
            health.Check(health_pb2.HealthCheckRequest(service="x" * limit("MAX_PROBE_BYTES")))
        other = health.Watch(health_pb2.HealthCheckRequest(service="other"))
        watch = health.Watch(health_pb2.HealthCheckRequest())
        assert (next(other).status, next(watch).status) == (said.SERVICE_UNKNOWN, said.SERVING)
        server.stop()
        assert next(watch).status == said.NOT_SERVING


@pytest.mark.parametrize("on_a_stream", [False, True])
def test_upgrades_and_a_shutdown_under_load_lose_no_answer(serve, tmp_path, on_a_stream):
    """Every call that was applied was answered, and each exactly once."""
    versions = [adder(tmp_path, version) for version in (1, 2)]
    server, answers, ends = serve("--grpc-port=0"), [], []
    server.must("PUT", "/rota/programs/adder", versions[0].read_bytes())

    def add(stub):
        asked = itertools.repeat(message("adder", x=np.int64(1)))
        try:
            if on_a_stream:
                for each in stub.ModelStreamInfer(itertools.islice(asked, 10**6)):
                    answers.append(triton.InferResult(each.infer_response).as_numpy("answer"))
            for each in asked:
                answers.append(triton.InferResult(stub.ModelInfer(each)).as_numpy("answer"))
        except grpc.RpcError as error:
            ends.append(error.code())

    with grpc.insecure_channel(server.grpc) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        threads = [threading.Thread(target=add, args=[stub]) for _ in range(3)]
        for thread in threads:
            thread.start()
        for version in (2, 1, 2):
            server.must("PUT", "/rota/programs/adder", versions[version - 1].read_bytes())
            until(lambda version=version: answers and answers[-1][2] == version)
        assert not ends
        server.stop()
        for thread in threads:
            thread.join()
    assert ends == [StatusCode.UNAVAILABLE] * 3
    assert sorted(each[1] for each in answers) == list(range(1, len(answers) + 1))
    assert serve().call("adder", x=0)["answer"][1] == len(answers)


def test_a_quiet_stream_does_not_hold_up_a_shutdown(serve):
    server, asked = serve(HALVE, "--grpc-port=0", "--drain=1000"), queue.SimpleQueue()
    with grpc.insecure_channel(server.grpc) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        heard = stub.ModelStreamInfer(iter(asked.get, None))
        asked.put(message("halve", x=np.int32([2])))
        next(heard)
        server.process.send_signal(signal.SIGTERM)
        with refused(StatusCode.UNAVAILABLE, "shutting down"):
            next(heard)
        assert server.process.wait(60) == 0
        asked.put(None)


def test_the_limit_on_a_message_and_on_connections(serve):
    server = serve(HALVE, "--grpc-port=0", "--max-body=4K", "--max-connections=1")
    with triton.InferenceServerClient(server.grpc) as client:
        for compression in (None, "gzip"):
            with refused(StatusCode.RESOURCE_EXHAUSTED, "4096 bytes (--max-body raises it)"):
                halve(client, *[2] * 1024, compression_algorithm=compression)
        assert halve(client, *[2] * 1000) == [1] * 1000
        assert server.ask("GET", "/v2") == (503, {"error": "too many connections"})
        apart = [("grpc.use_local_subchannel_pool", 1)]
        with (
            triton.InferenceServerClient(server.grpc, channel_args=apart) as second,
            refused(StatusCode.UNAVAILABLE, "too many connections"),
        ):
            second.is_server_live()
