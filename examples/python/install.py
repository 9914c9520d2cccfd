import multiprocessing

import numpy as np

import tensorhop as hop

hop.install()

if __name__ == "__main__":
    with multiprocessing.Pool(2) as workers:
        frames = workers.map(np.ones, [(1080, 1920)] * 4)
    print(type(workers).__module__, int(sum(frame.sum() for frame in frames)))
