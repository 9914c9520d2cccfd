"""The model that test_foreign.py has MLServer serve."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec, StringCodec
from mlserver.errors import InferenceError
from mlserver.types import InferenceResponse


class Scale(MLModel):
    async def predict(self, payload):
        x = NumpyCodec.decode_input(payload.inputs[0])
        if (x < 0).any():
            raise InferenceError("x is negative")
        y = NumpyCodec.encode_output("y", x * getattr(payload.parameters, "scale", 1))
        seen = [self.version, payload.id, payload.parameters.headers.get("traceparent", "")]
        outputs = [y, StringCodec.encode_output("seen", seen)]
        note = getattr(payload.parameters, "note", None)
        parameters = {"content_type": "np"} | ({"note": note} if note else {})
        return InferenceResponse(model_name=self.name, outputs=outputs, parameters=parameters)

    async def predict_stream(self, payloads):
        payload = await anext(payloads)
        for row in NumpyCodec.decode_input(payload.inputs[0]):
            outputs = [NumpyCodec.encode_output("y", row)]
            parameters = {"note": "one"} if row.item() == 1 else None
            yield InferenceResponse(model_name=self.name, outputs=outputs, parameters=parameters)
