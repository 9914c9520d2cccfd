"""What the stand-ins for `multiprocessing`, the executor and the loader stand on."""
