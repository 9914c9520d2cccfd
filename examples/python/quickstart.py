import numpy as np

import tensorhop.multiprocessing as mp  # was: import multiprocessing as mp


def normalise(image: np.ndarray) -> np.ndarray:
    return image / 255


if __name__ == "__main__":
    images = [np.full((3, 224, 224), 51 * n, np.float32) for n in range(3)]
    with mp.Pool(2) as workers:
        for result in workers.map(normalise, images):
            print(result.shape, result[0, 0, 0])
