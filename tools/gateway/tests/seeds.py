"""seeds.py FOLDER: writes the inputs that the fuzzer starts from, right and wrong ones."""

import sys
from pathlib import Path

from harness import request, tensor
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
item = service_pb2.ModelStreamInferResponse(error_message="no", infer_response=response)

seeds = [b"\0" + message for message in requests]
seeds += [b"\1" + response.SerializeToString(), b"\2" + item.SerializeToString()]
for number, seed in enumerate(seeds):
    Path(sys.argv[1], str(number)).write_bytes(seed)
