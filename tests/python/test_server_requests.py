"""The forms that a request and a load may take, from the clients that send them."""

import asyncio
import gzip
import io
import json
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http as triton
import tritonclient.http.aio
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import rota
from helpers import build
from notes import notes
from outside_clients import run_client
from serving import HALVE, Server, until

RAW = {"Inference-Header-Content-Length": 0}
TYPES = ["f32", "f16", "bf16", "i32", "i8", "u8", "u32", "i64", "f8e4m3fn", "i4"]
ROWS = {"batch": [1, 4]}


def echo(name, options=(), **types):
    return {
        "name": name,
        "inputs": [{"name": key, "type": each} for key, each in types.items()],
        "outputs": [{"name": f"{key}2", "type": each} for key, each in types.items()],
        "steps": [{"op": "copy", "from": key, "to": f"{key}2"} for key in types],
        **dict(options),
    }


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    entries = [
        echo("main", ROWS, x="f32[3]"),
        echo("pair", ROWS, x="f32[3]", k="i32[]"),
        echo("columns", ROWS, a="f32[]", b="i32[]"),
        echo("grid", x="f32[2,3]"),
        echo("flags", x="bool[3]"),
        echo("wave", x="c64[2]"),
        echo("long", x="i32[100000]"),
        echo("line", {"sizes": {"n": 8}}, x="f32[n]"),
        echo("lines", {"sizes": {"n": 8}} | ROWS, x="f32[n]"),
        echo("plane", {"sizes": {"n": 8, "m": 8}}, x="f32[n,m]"),
        *(echo(each, x=f"{each}[3]") for each in TYPES),
    ]
    directory = tmp_path_factory.mktemp("echo")
    return build(directory / "source", "", {"entries": entries}).rename(directory / "echo.rota")


@pytest.fixture(scope="module")
def server(program):
    started = Server(program.parent, program, HALVE, "--max-body", "1M")
    yield started
    started.stop()


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as made:
        yield made


def tensor(name, array, binary=True):
    made = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary_data=binary)


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def refusal(server, route, body, headers=None):
    status, answer = server.ask("POST", route, body, headers)
    assert status == 400, answer
    return answer["error"]


def test_kserves_client(server):
    script = """
        import asyncio, sys
        import httpx, numpy as np
        from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
        from kserve.protocol.infer_type import RequestedOutput
        from kserve.protocol.rest.v2_datamodels import InferenceRequest

        async def main(url):
            client = InferenceRESTClient(RESTConfig(protocol="v2"))
            assert await client.is_server_live(url) and await client.is_server_ready(url)
            assert await client.is_model_ready(url, "echo")
            assert not await client.is_model_ready(url, "other")

            async def ask(model, x, datatype, binary, **more):
                given = InferInput("x", list(x.shape), datatype)
                given.set_data_from_numpy(x, binary_data=binary)
                request = InferRequest(model, [given], **more)
                return (await client.infer(url, request, model)).outputs[0].as_numpy()

            for value in (np.nan, np.inf, -np.inf):
                x = np.array([1, value, 3])
                np.testing.assert_array_equal(await ask("echo", x, "FP64", True), x)
                try:
                    raise AssertionError(await ask("echo", x, "FP64", False))
                except httpx.HTTPStatusError as refused:
                    assert "at [1]" in str(refused) and "send binary data" in str(refused)

            x = np.array([[1.5, 0.1, -3], [4, 5, 6]])
            for binary in (False, True):
                wanted = [RequestedOutput("x2", {"binary_data": binary})]
                for more in ({}, {"request_outputs": wanted, "parameters": {"mine": "own"}}):
                    got = await ask("echo", x, "FP64", binary, **more)
                    np.testing.assert_array_equal(got, np.float32(x), strict=True)
            half, binary = np.float16([1, 0.1, 3]), {"binary_data_output": True}
            for more in ({}, {"parameters": binary}):
                got = await ask("echo.f16", half, "FP16", True, **more)
                np.testing.assert_array_equal(got, half, strict=True)

            given = {"name": "x", "shape": [3], "datatype": "FP32", "data": [1, 2, 3]}
            body = InferenceRequest(inputs=[given]).model_dump()
            assert body["id"] is body["outputs"] is body["inputs"][0]["parameters"] is None
            assert (await client.infer(url, body, "echo")).outputs[0].data == [1, 2, 3]
            await client.close()

        asyncio.run(main(sys.argv[1]))"""
    run_client(script, server.url)


def test_mlservers_codecs_and_types(server):
    script = """
        import sys
        import numpy as np, pandas as pd, requests
        from mlserver import types
        from mlserver.codecs import NumpyCodec, NumpyRequestCodec, PandasCodec

        url, session = sys.argv[1] + "/v2", requests.Session()
        session.trust_env = False
        types.MetadataServerResponse(**session.get(url + "/").json())
        types.MetadataModelResponse(**session.get(url + "/models/echo").json())
        types.RepositoryIndexResponse(session.post(url + "/repository/index", json={}).json())

        def ask(model, request, **options):
            body = request.model_dump(**options)
            reply = session.post(f"{url}/models/{model}/infer", json=body)
            assert reply.ok, reply.text
            return types.InferenceResponse(**reply.json())

        x = np.array([1, np.nan, 3])
        for model in ("echo", "echo.f32", "echo.line"):
            request = types.InferenceRequest(inputs=[NumpyCodec.encode_input("x", x)])
            assert request.inputs[0].shape == [3, 1]
            for options in ({}, {"exclude_none": False, "exclude_unset": False}):
                got = NumpyRequestCodec.decode_response(ask(model, request, **options))
                np.testing.assert_array_equal(got, np.float32(x), strict=True)

        inputs = [NumpyCodec.encode_input("k", np.array(7)), NumpyCodec.encode_input("x", x)]
        outputs = ask("echo.pair", types.InferenceRequest(inputs=inputs)).outputs
        assert [each.shape for each in outputs] == [[3], []]

        frame = pd.DataFrame({"a": [0.5, 1.5], "b": [3, 4]})
        got = PandasCodec.decode_response(ask("echo.columns", PandasCodec.encode_request(frame)))
        assert got.to_dict("list") == {"a2": [0.5, 1.5], "b2": [3, 4]}
        frame.loc[1, "a"] = np.nan
        got = PandasCodec.decode_response(ask("echo.columns", PandasCodec.encode_request(frame)))
        assert np.isnan(np.float32(got["a2"])).tolist() == [False, True]"""
    run_client(script, server.url)


def test_tritons_asynchronous_client(server):
    async def use():
        async with tritonclient.http.aio.InferenceServerClient(server.url[7:]) as client:
            assert await client.is_model_ready("echo", "1")
            config = await client.get_model_config("halve", "1")
            await client.load_model("halve", server.owner, config=json.dumps(config))
            wanted = [triton.InferRequestedOutput("x2", class_count=1)]
            result = await client.infer(
                "echo",
                [tensor("x", counting(2, 3, dtype=float))],
                "1",
                wanted,
                request_compression_algorithm="gzip",
                response_compression_algorithm="gzip",
                parameters={"mine": 1.5},
            )
            return result.as_numpy("x2").tolist()

    assert asyncio.run(use()) == [[b"2.000000:2"], [b"5.000000:2"]]


def test_null_is_as_good_as_absent(server):
    keys = [
        "priority",
        "timeout",
        "sequence_id",
        "sequence_start",
        "client_id",
        "binary_data_output",
    ]
    x = {"name": "x", "datatype": "INT32", "shape": [1], "data": [4]}
    half = {"name": "half", "parameters": {"classification": None, "binary_data": None}}
    for body in [
        {"id": None, "parameters": None, "outputs": None, "inputs": [x | {"parameters": None}]},
        {"parameters": dict.fromkeys(keys), "inputs": [x], "outputs": [half]},
        {"parameters": {}, "inputs": [x | {"parameters": {"binary_data_size": None}}]},
        {"inputs": [x | {"data": 4}], "outputs": []},
    ]:
        assert server.must("POST", "/v2/models/halve/infer", body)["outputs"][0]["data"] == [2]
    assert server.call("halve", x=4, id=None, parameters=None, outputs=None)["half"] == 2
    body = {"inputs": [x | {"data": [None]}]}
    assert "got null" in refusal(server, "/v2/models/halve/infer", body)


def test_a_slash_may_end_any_path(server):
    for path in ["/v2", "/v2/health/ready", "/v2/models/halve", "/v2/models/halve/versions/1"]:
        assert server.must("GET", path + "/") == server.must("GET", path)
    assert server.must("POST", "/v2/models/halve/versions/1/generate/", {"x": 4})["half"] == 2


@pytest.mark.parametrize("binary", [True, False])
def test_axes_of_one_are_taken_where_they_have_one_meaning(client, binary):
    for model, shape, expected in [
        ("echo.f32", (3, 1), (3,)),
        ("echo.f32", (1, 3, 1, 1), (3,)),
        ("echo", (3, 1), (3,)),
        ("echo", (3, 3, 1), (3, 3)),
        ("echo", (2, 1, 3), (2, 3)),
        ("echo.line", (5, 1), (5,)),
        ("echo.line", (1, 5), (5,)),
        ("echo.lines", (5, 1), (5, 1)),
        ("echo.lines", (2, 5, 1), (2, 5)),
        ("echo.plane", (2, 5, 1), (2, 5)),
    ]:
        got = client.infer(model, [tensor("x", counting(*shape), binary)]).as_numpy("x2")
        np.testing.assert_array_equal(got, counting(*expected), strict=True)
    for model, shape, cause in [
        ("echo.grid", (3, 2), r"expected the shape \[2,3\], got \[3,2\]"),
        ("echo.grid", (6, 1), "expected the shape"),
        ("echo.f32", (2, 3), "expected the shape"),
        ("echo", (6, 1), "expected the shape"),
        ("halve", (1, 3), "expected the shape"),
        ("echo.lines", (5, 1, 1), "more than one way"),
        ("echo.plane", (1, 5, 1), "more than one way"),
    ]:
        with pytest.raises(InferenceServerException, match=cause):
            client.infer(model, [tensor("x", counting(*shape), binary)])
    inputs = [tensor("x", counting(3, 1), binary), tensor("k", np.int32([1, 2, 3]), binary)]
    with pytest.raises(InferenceServerException, match="leading axis differs"):
        client.infer("echo.pair", inputs)


@pytest.mark.parametrize("name", [*TYPES, "flags"])
def test_types_are_converted_as_python_converts_them(server, client, program, name):
    entry = rota.load(program)[name]
    floats = [0.1, 2.0, -1.0, 1 + 2**-11 + 2**-40, 65519.999, 1e39, 2.0**31, np.inf, np.nan]
    arrays = [np.float64([1, 0, each]) for each in floats]
    arrays += [np.int64([1, 0, each]) for each in (7, -1, 128, 2**24 + 1, 2**31, -(2**63))]
    arrays += [np.uint64([1, 0, 2**64 - 1]), np.uint64([1, 0, 5]), np.int16([1, 0, 1])]
    for x in arrays:
        try:
            expected = np.asarray(entry(x))
        except rota.Error:
            expected = None
        for binary in (True, False):
            if expected is None:
                with pytest.raises(InferenceServerException, match='input "x"'):
                    client.infer(f"echo.{name}", [tensor("x", x, binary)])
            else:
                got = client.infer(f"echo.{name}", [tensor("x", x, binary)])
                assert got._buffer == expected.tobytes(), x
        status, _ = server.ask("POST", f"/v2/models/echo.{name}/generate", saved(np.save, x))
        assert status == (400 if expected is None else 200), x


def test_a_large_conversion_names_the_value_that_does_not_fit(client):
    x = np.arange(100_000) - 50_000
    np.testing.assert_array_equal(client.infer("echo.long", [tensor("x", x)]).as_numpy("x2"), x)
    x[-1] = 2**40
    with pytest.raises(InferenceServerException, match="element 99999: 1099511627776 is out of"):
        client.infer("echo.long", [tensor("x", x)])


def test_bf16_and_shared_memory(client):
    x = np.array([1, -2.5, 256], ml_dtypes.bfloat16)
    given = triton.InferInput("x", [3], "BF16").set_data_from_numpy(x)
    assert client.infer("echo.bf16", [given]).as_numpy("x2").tolist() == x.tolist()
    with pytest.raises(InferenceServerException, match="shared memory is not supported"):
        client.infer("echo.bf16", [given.set_shared_memory("region", 6)])


def test_a_raw_request_is_one_row_of_the_only_input(server):
    for model, shape in [("echo", (1, 3)), ("echo.grid", (2, 3)), ("echo.lines", (1, 5))]:
        connection = server.connect()
        connection.request("POST", f"/v2/models/{model}/infer", counting(*shape).tobytes(), RAW)
        reply = connection.getresponse()
        result = triton.InferResult.from_response_body(
            reply.read(), header_length=int(reply.getheader("Inference-Header-Content-Length"))
        )
        connection.close()
        np.testing.assert_array_equal(result.as_numpy("x2"), counting(*shape), strict=True)
    for model, size, cause in [
        ("echo", 24, "needs 12 bytes"),
        ("echo.line", 6, "multiple of 4"),
        ("echo.line", 36, "n from 1 to 8"),
        ("echo.pair", 16, "one input"),
        ("echo.plane", 16, "several axes"),
    ]:
        assert cause in refusal(server, f"/v2/models/{model}/infer", bytes(size), RAW)


@pytest.mark.parametrize("binary", [True, False])
def test_classification_gives_the_greatest_with_their_places(client, binary):
    def classify(model, x, count):
        wanted = [triton.InferRequestedOutput("x2", binary, count)]
        got = client.infer(model, [tensor("x", x)], outputs=wanted).as_numpy("x2")
        return got.astype(str).tolist()

    rows = np.float32([[0.25, 2, -1], [np.nan, 7, 7]])
    assert classify("echo", rows, 2) == [["2.000000:1", "0.250000:0"], ["7.000000:1", "7.000000:2"]]
    assert classify("echo.grid", counting(2, 3), 1) == ["5.000000:5"]
    assert classify("echo.i64", np.int64([2**62, 2**62 + 1, -4]), 9) == [
        f"{2**62 + 1}:1",
        f"{2**62}:0",
        "-4:2",
    ]
    x = np.random.default_rng(0).integers(-999, 999, 100_000, np.int32)
    assert classify("echo.long", x, 300) == [
        f"{x[i]}:{i}" for i in np.argsort(-x, kind="stable")[:300]
    ]
    with pytest.raises(InferenceServerException, match="cannot be classified"):
        classify("echo.flags", np.ones(3, bool), 1)

    inputs = [tensor("x", rows), tensor("k", np.int32([5, 6]))]
    wanted = [
        triton.InferRequestedOutput("k2", binary, 1),
        triton.InferRequestedOutput("x2", True, 1),
    ]
    result = client.infer("echo.pair", inputs, outputs=wanted)
    assert result.as_numpy("k2").astype(str).tolist() == [["5:0"], ["6:0"]]
    assert result.as_numpy("x2").tolist() == [[b"2.000000:1"], [b"7.000000:1"]]


def test_generate_takes_numpys_files(server):
    def generate(model, body):
        return server.must("POST", f"/v2/models/{model}/generate", body)

    grid = counting(2, 3)
    for x in (grid, np.asfortranarray(grid), grid.astype(">f8"), grid.astype(int)):
        for body in (saved(np.save, x), saved(np.savez, x), saved(np.savez_compressed, x=x)):
            assert generate("echo.grid", body)["x2"] == grid.tolist()
    assert generate("echo", saved(np.save, grid))["x2"] == grid.tolist()
    assert generate("echo.line", saved(np.save, counting(5)))["x2"] == [0, 1, 2, 3, 4]
    assert generate("echo.wave", saved(np.save, np.array([1j, 2])))["x2"] == [[0, 1], [2, 0]]
    for body in (saved(np.savez, k=7, x=grid[1]), saved(np.savez, grid[1], k=7)):
        answer = generate("echo.pair", body)
        assert (answer["x2"], answer["k2"]) == ([3, 4, 5], 7)
    text = server.must("POST", "/v2/models/halve/generate_stream", saved(np.save, np.array([2, 8])))
    assert sorted(json.loads(each[6:])["half"] for each in text.split(b"\n\n")[:-1]) == [1, 4]

    for model, body, cause in [
        ("echo.pair", saved(np.save, grid), "2 inputs"),
        ("echo.pair", saved(np.savez, x=grid), '"k" is missing'),
        ("echo", saved(np.savez, y=grid), 'no input is named "y"'),
        ("echo", saved(np.save, grid.T), "expected the shape [-1,3], got [3,2]"),
        ("echo", saved(np.save, np.float16(grid)), "got f16[2,3]"),
        ("echo", saved(np.save, np.array([{}])), "pickled objects"),
        ("echo", saved(np.save, grid)[:-1], "truncated"),
        ("echo", saved(np.save, grid).replace(b"\n", b""), "--data-binary"),
        ("echo", saved(np.savez, x=grid)[:-30], "damaged"),
        ("echo", saved(np.savez_compressed, x=np.zeros((2**16, 3))), "--max-body"),
    ]:
        assert cause in refusal(server, f"/v2/models/{model}/generate", body)


def test_a_file_takes_its_parameters_from_the_query(serve):
    server = serve()
    server.must("PUT", "/rota/programs/notes", notes())
    route, body = "/v2/models/notes.append/generate?sequence_id=", saved(np.savez, x=3, ms=0)
    assert server.must("POST", route + "7&sequence_start=true", body)["answer"][0] == 3
    assert server.call("notes.append", x=4, ms=0, parameters={"sequence_id": 7})["answer"][0] == 34
    assert "session" in refusal(server, route + "%227%22", body)
    assert "UTF-8" in refusal(server, route + "%FF&sequence_start=true", body)


def test_any_other_body_is_told_the_types_that_are_taken(server):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("x.csv", "1,2,3")
    for body in [
        b"\x89PNG\r\n\x1a\n\0\0",
        b"\xff\xd8\xff\xe0",
        b"x=1&y=2",
        b'--b\r\nContent-Disposition: form-data; name="x"\r\n\r\n1\r\n--b--',
        b"1,2,3\r\n",
        b"[1, 2, 3]",
        b"",
        pickle.dumps([1, 2, 3]),
        gzip.compress(b"{}"),
        '{"x": [1, 2, 3]}'.encode("utf-16"),
        counting(3).tobytes(),
        archive.getvalue(),
    ]:
        cause = refusal(server, "/v2/models/echo/generate", body)
        assert all(each in cause for each in ("JSON", ".npy", ".npz")), cause
    assert "generate" in refusal(server, "/v2/models/echo/infer", saved(np.save, counting(3)))
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (
        server.ask("POST", "/v2/models/halve/generate", '\ufeff {"x": 4}'.encode(), form)[0] == 200
    )


def test_a_config_is_applied_checked_or_refused(serve, program):
    server = serve(HALVE)
    client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")

    def load(config, name="halve", **more):
        client.load_model(name, server.owner, config=json.dumps(config), **more)
        return server.program(name)

    def state(described):
        return [described[key] for key in ("settings", "pid", "version")]

    first = state(server.program("halve"))
    assert state(load({})) == state(load(client.get_model_config("halve"))) == first
    config = {"max_batch_size": 2, "dynamicBatching": {"max_queue_delay_microseconds": "290"}}
    changed = state(load(config | {"parameters": {"threads": {"string_value": "1"}}}))
    assert changed[0] == {"batch": "2", "linger": "0.00029", "threads": "1"}
    shown = client.get_model_config("halve")
    assert shown["max_batch_size"] == 2
    assert shown["dynamic_batching"] == {"max_queue_delay_microseconds": 290}
    x = {"name": "x", "data_type": "TYPE_INT32", "dims": [1]}
    idle = {"input": [x | {"optional": False}], "instance_group": [], "optimization": None}
    assert state(load(shown)) == state(load(idle)) == changed

    for config, key in [
        ({"name": "other"}, "name"),
        ({"backend": "onnxruntime"}, "backend"),
        ({"max_batch_size": 0}, "max_batch_size"),
        ({"max_batch_size": 1.5}, "max_batch_size"),
        ({"max_bach_size": 0}, "max_bach_size"),
        ({"instance_group": [{"count": 2}]}, "instance_group"),
        ({"response_cache": {"enable": True}}, "response_cache"),
        ({"dynamic_batching": {"preferred_batch_size": [2]}}, "preferred_batch_size"),
        ({"dynamic_batching": 5}, "dynamic_batching"),
        ({"sequence_batching": {}}, "sequence_batching"),
        ({"parameters": {"color": {"string_value": "red"}}}, "color"),
        ({"input": [x | {"name": "y"}]}, '"y"'),
        ({"input": [x | {"data_type": "TYPE_FP32"}], "max_batch_size": 3}, "data_type"),
        ({"output": [{"name": "half", "dims": [2]}]}, "dims"),
        ({"output": [{"name": "half", "dims": [1]}]}, "reshape"),
        ({"input": [x | {"reshape": {}}], "output": [{"name": "half", "dims": []}]}, "all scalars"),
        ({"output": [{"name": "half", "label_filename": "labels.txt"}]}, "label_filename"),
        ([], "object"),
    ]:
        with pytest.raises(InferenceServerException, match=key):
            load(config)
    with pytest.raises(InferenceServerException, match="pbtxt"):
        client.load_model("halve", server.owner, config="max_batch_size: 8")
    with pytest.raises(InferenceServerException, match="TYPE_FP32"):
        load(shown, files={"file:1/model.rota": program.read_bytes()})
    assert state(server.program("halve")) == changed

    config = {"max_batch_size": 2000, "dynamic_batching": {"max_queue_delay_microseconds": 0}}
    assert load(config)["settings"] == {"batch": "2000", "queue": "2000", "threads": "1"}

    oldest = {"max_candidate_sequences": 5}
    sequences = {"max_sequence_idle_microseconds": 2_500_000, "oldest": oldest}
    loaded = load({"sequence_batching": sequences}, "notes", files={"file:1/m": notes()})
    assert loaded["settings"] == {"session-idle": "2.5", "sessions": "5"}
    assert client.get_model_config("notes.peek")["sequence_batching"] == sequences
    for entry in ("append", "peek", "spell", "scale", "count"):
        assert state(load(client.get_model_config(f"notes.{entry}"), "notes")) == state(loaded)
    with pytest.raises(InferenceServerException, match="max_batch_size"):
        load({"name": "notes.spell", "max_batch_size": 4}, "notes")
    assert server.call("notes.scale", xs=[[1, 2]])["total"] == 3
    client.close()


def test_a_request_of_max_batch_size_fits_in_the_queue(serve):
    server = serve(HALVE)
    batching = {"default_queue_policy": {"max_queue_size": 2}}
    config = json.dumps({"max_batch_size": 8, "dynamic_batching": batching})
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        for _ in range(2):
            client.load_model("halve", server.owner, config=config)
            assert server.program("halve")["settings"] == {"batch": "8", "queue": "8"}
            assert client.infer("halve", [tensor("x", np.full(8, 2))]).as_numpy("half").sum() == 8


def test_a_config_may_spell_scalars_as_triton_does(serve, program):
    server = serve(program, "--grpc-port=0")
    client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
    other = tritonclient.grpc.InferenceServerClient(server.grpc.split("//")[-1])

    def load(config):
        client.load_model("echo", server.owner, config=json.dumps(config))
        described = client.get_model_metadata("echo.pair")
        shapes = [each["shape"] for each in described["inputs"] + described["outputs"]]
        inputs = [tensor("x", counting(2, 3)), tensor("k", np.int32([[5], [6]]))]
        return shapes, client.infer("echo.pair", inputs).as_numpy("k2").tolist()

    plain = client.get_model_config("echo.pair")
    scalar = {"name": "k", "dims": [1], "reshape": {"shape": []}}
    wide = [[-1, 3], [-1, 1]] * 2, [[5], [6]]
    assert load({"name": "echo.pair", "input": [scalar]}) == wide
    assert server.call("echo.pair", x=[1, 2, 3], k=7)["k2"] == 7
    shown = client.get_model_config("echo.pair")
    assert shown["input"][1] == scalar | {"data_type": "TYPE_INT32"}
    assert load(shown) == load(other.get_model_config("echo.pair", as_json=True)["config"]) == wide
    assert load(plain) == ([[-1, 3], [-1]] * 2, [5, 6])
    assert server.program("echo")["settings"] == {}
    client.close()
    other.close()


def test_a_config_applies_to_a_program_of_a_directory(serve, tmp_path):
    (tmp_path / "models/halve/1").mkdir(parents=True)
    (tmp_path / "models/halve/1/model.rota").write_bytes(HALVE.read_bytes())
    server, route = serve(tmp_path / "models"), "/v2/repository/models/halve/load"
    wrong = {"max_batch_size": 3, "input": [{"name": "y"}]}
    assert '"y"' in refusal(server, route, {"parameters": {"config": json.dumps(wrong)}})
    assert server.call("halve", x=4)["half"] == 2
    loaded = server.must("POST", route, {"parameters": {"config": '{"max_batch_size": 2}'}})
    assert loaded["settings"] == {"batch": "2"}


def test_a_file_sets_the_inputs_of_runs(serve):
    server = serve(HALVE, "--rate", 500)
    server.must("PUT", "/rota/programs/halve/inputs", saved(np.save, 10))

    def latest():
        return server.ask("GET", "/rota/programs/halve/latest")[1].get("outputs", [{}])[0]

    until(lambda: latest().get("data") == [5])
