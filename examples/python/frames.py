"""Has two workers measure video frames, and takes their answers in the order of the frames."""

import tensorhop as hop


def work(pool: hop.Pool) -> None:
    server = hop.Server(pool, "brightness", request=hop.Tensor, reply=object)
    server.serve(lambda frame: float(frame.numpy().mean()))


def film(pool: hop.Pool, number: int) -> object:
    frame = pool.empty((720, 1280, 3), "uint8")
    frame[:] = number
    return frame


if __name__ == "__main__":
    with hop.Pool.create() as pool, hop.Workers(pool, work, count=2, max_restarts=3):
        brightness = hop.Client(pool, "brightness", request=hop.Tensor, reply=object)
        frames = (film(pool, number) for number in range(4))
        for mean in brightness.map(frames, retries=1):
            print(mean)
