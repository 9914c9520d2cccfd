"""One source and two stages, in one asyncio loop."""

import asyncio

import tensorhop as hop


async def film(pool: hop.Pool) -> None:
    with hop.Broadcaster(pool, "frames") as frames:
        await frames.wait_for_subscribers_async(2)
        for number in range(3):
            frame = pool.empty((1080, 1920, 3), "uint8")
            frame[:] = number
            await frames.send_async(frame)


async def watch(pool: hop.Pool) -> list[int]:
    with hop.Subscriber(pool, "frames", depth=2) as frames:
        return [int(frame.numpy()[0, 0, 0]) async for frame in frames]


async def main() -> None:
    pool = hop.Pool.create()
    _, first, second = await asyncio.gather(film(pool), watch(pool), watch(pool))
    print(first, second)


asyncio.run(main())
