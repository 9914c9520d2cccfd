"""Checks the metrics of an installed package. `tensorhop` and `promtool` must be in PATH."""

import collections
import re
import subprocess

import tensorhop as hop

OUTCOMES = {hop.Errc.remote: "failed", hop.Errc.timeout: "timed_out"}


def double(request: hop.Bundle) -> dict[str, object]:
    x = request["x"].numpy()
    if (x < 0).any():
        raise ArithmeticError("negative")
    if (x == 0).any():
        hop.current_call().wait_cancelled()
    return {"y": 2 * x}


def work(pool: hop.Pool) -> None:
    hop.Server(pool, ("direct", "model")[hop.this_worker.index()]).serve(double)


def outcomes_of(client: hop.Client[hop.Bundle], numbers: list[int]) -> collections.Counter[str]:
    futures = [client.submit({"x": [[number]]}) for number in numbers]
    seen: collections.Counter[str] = collections.Counter()
    for number, future in zip(numbers, futures, strict=True):
        error = future.exception()
        assert error or future.get()["y"].tolist() == [[2 * number]]
        seen[OUTCOMES[error.code] if error else "completed"] += 1
    seen[OUTCOMES[client.submit({"x": [[0]]}, 0.01).exception().code]] += 1
    return seen


def counted(metrics: str, service: str) -> collections.Counter[str]:
    sample = rf'^tensorhop_service_calls_total{{.*service="{service}",outcome="(\w+)"}} (\d+)$'
    found = re.findall(sample, metrics, re.MULTILINE)
    return collections.Counter({outcome: int(count) for outcome, count in found})


def main() -> None:
    pool = hop.Pool.create()
    with hop.Workers(pool, work, count=2), hop.Batcher(pool, "batched", "model"):
        seen = {
            "direct": outcomes_of(hop.Client(pool, "direct"), [-2, -1, *range(1, 30)]),
            "batched": outcomes_of(hop.Client(pool, "batched"), [*range(1, 100), -1]),
        }
        command = ["tensorhop", "show", pool.address, "--prometheus"]
        for metrics in pool.metrics(), subprocess.check_output(command, text=True):
            subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
            for service, outcomes in seen.items():
                assert outcomes.keys() == {"completed", "failed", "timed_out"}, outcomes
                assert counted(metrics, service) == outcomes, (service, outcomes, metrics)
    print("The metrics count what the callers saw:", {key: dict(seen[key]) for key in seen})


if __name__ == "__main__":
    main()
