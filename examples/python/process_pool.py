import itertools

import numpy as np

import tensorhop as hop


def render(number: int) -> np.ndarray:
    return np.full((1080, 1920, 3), number, np.uint8)


if __name__ == "__main__":
    with hop.ProcessPool(2) as workers:
        frames = workers.imap(render, itertools.count())
        print([int(frame[0, 0, 0]) for frame in itertools.islice(frames, 3)])
