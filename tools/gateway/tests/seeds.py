"""seeds.py FOLDER: writes the fuzzer's first inputs, right and wrong ones, in grpc/ and http/."""

import sys
from pathlib import Path

from harness import request, tensor
from test_json import REFUSED, TYPED
from test_protocol import WRONG, with_parameter
from tritonclient.grpc import service_pb2

raw = request(
    "m", [tensor("BYTES", [2]), tensor("BOOL", [1, 2], "y")], [b"\1\0\0\0a\0\0\0\0", b"\0\2"]
)
raw.outputs.add(name="y")
typed = [
    tensor("INT16", [2], "a", int_contents=[-3, 4]),
    tensor("UINT64", [], "b", uint64_contents=[2**63]),
    tensor("FP32", [1], "c", fp32_contents=[0.5]),
    tensor("FP64", [1], "d", fp64_contents=[0.5]),
    tensor("BYTES", [2], "e", bytes_contents=[b"", b"text"]),
]
requests = [
    raw.SerializeToString(),
    request("m", typed, x=1).SerializeToString(),
    request("m", typed).SerializeToString(),
    with_parameter("sequence_id", string_param="7"),
    *(message for message, _, _ in WRONG.values() if len(message) < 1024),
]
response = service_pb2.ModelInferResponse(outputs=typed)
response.parameters["triton_final_response"].bool_param = True
response.parameters["score"].double_param = 0.5
response.outputs[0].parameters["unit"].string_param = "m"
item = service_pb2.ModelStreamInferResponse(error_message="no", infer_response=response)

seeds = [b"\0" + message for message in requests]
seeds += [b"\1" + response.SerializeToString(), b"\2" + item.SerializeToString()]

bodies = [body.encode() for body, _, _ in REFUSED.values() if len(body) < 400]
bodies += [body.encode() for body, _, _ in TYPED.values()]
binary = (
    b'{"id":"7","parameters":{"sequence_id":"s","binary_data_output":true,"p":0.5},"inputs":['
    b'{"name":"x","datatype":"BOOL","shape":[2],"parameters":{"binary_data_size":2}},'
    b'{"name":"y","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":5}}],'
    b'"outputs":[{"name":"y","parameters":{"binary_data":false}},{"name":"x"}]}'
)
POST = b"POST /v2/models/echo/versions/1/infer HTTP/1.1\r\nExpect: 100-continue\r\n"
streams = [
    POST + b"Content-Length: %d\r\n\r\n%s" % (len(bodies[-1]), bodies[-1]),
    POST + b'Transfer-Encoding: chunked\r\n\r\n5;a\r\n{"inp\r\n8\r\nuts":[]}\r\n0\r\nA: b\r\n\r\n',
    b"GET /v2/models/%65cho/config?a HTTP/1.1\r\nOrigin: http://[::1]:1\r\n\r\n",
    b"HEAD /v2/models/stats HTTP/1.0\r\nConnection: keep-alive\r\n\r\nGET /v2 HTTP/1.1\r\n\r\n",
    b'POST /v2/repository/index HTTP/1.1\r\nContent-Length: 14\r\n\r\n{"ready":true}',
]
reply = b"HTTP/1.1 200 OK\r\n\r\n"
reply += b'{"a":[{}],"parameters":{"p":[1],"q":"r"},'
reply += b'"outputs":[{"name":"","datatype":"FP16","shape":[],"data":1}]}'
over_http = [b"\x80" + stream for stream in streams] + [b"\x82" + reply]
over_http += [b"\x81" + body for body in [*bodies, binary + b"\0\1\2\1\0\0\0a"]]

for protocol, inputs in {"grpc": seeds, "http": over_http}.items():
    Path(sys.argv[1], protocol).mkdir()
    for number, seed in enumerate(inputs):
        Path(sys.argv[1], protocol, str(number)).write_bytes(seed)
