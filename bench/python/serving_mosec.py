"""mosec, with one stage. Its HTTP server is one process in Rust."""

import logging
import os
import sys
import warnings

import mosec
import serving_job as job

logging.disable(logging.INFO)
warnings.filterwarnings("ignore", "IPC data .* is large")


class Predict(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = job.load_model(sys.argv[1])

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, batch: list[bytes]) -> list[int]:
        return self.model(batch)


if __name__ == "__main__":
    os.environ.update(
        MOSEC_ADDRESS=job.HOST,
        MOSEC_PORT=sys.argv[2],
        MOSEC_TIMEOUT=str(1000 * job.TIMEOUT),
        MOSEC_LOG_LEVEL="warning",
    )
    server = mosec.Server()
    server.append_worker(
        Predict,
        num=job.MODEL_WORKERS,
        max_batch_size=job.MAX_BATCH,
        max_wait_time=round(1000 * job.MAX_DELAY),
        route="/predict",
    )
    server.run()
