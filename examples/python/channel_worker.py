"""Scales each image where it lies. channel_host.py starts it."""

import tensorhop as hop

pool = hop.Pool.inherit()
with hop.Producer(pool, "results") as results:
    for image in hop.Consumer(pool, "images"):
        pixels = image.numpy()
        pixels /= 255
        results.send(hop.move(pixels))
