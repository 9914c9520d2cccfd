"""LitServe, with its dynamic batching."""

import io
import sys
from typing import Annotated

import litserve
import serving_job as job
from fastapi import Depends, Request


async def read_body(http: Request) -> io.BytesIO:
    """This spares LitServe a multipart form. As `bytes`, it would format the body for its log."""
    return io.BytesIO(await http.body())


class Api(litserve.LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self.model = job.load_model(sys.argv[1])

    def decode_request(self, request: Annotated[io.BytesIO, Depends(read_body)]) -> bytes:
        return request.getvalue()

    def predict(self, batch: list[bytes]) -> list[int]:
        return self.model(batch)

    def encode_response(self, output: int) -> int:
        return output


if __name__ == "__main__":
    server = litserve.LitServer(
        Api(max_batch_size=job.MAX_BATCH, batch_timeout=job.MAX_DELAY),
        accelerator="cpu",
        workers_per_device=job.MODEL_WORKERS,
        timeout=job.TIMEOUT,
        fast_queue=True,
    )
    server.run(
        host=job.HOST,
        port=sys.argv[2],
        num_api_servers=job.HTTP_WORKERS,
        log_level="warning",
        generate_client_file=False,
    )
