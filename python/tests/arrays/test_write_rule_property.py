"""Random programs over every route, beside a model in which whatever is sent is a value."""

import dataclasses
import random
from typing import Any

import numpy as np
import pytest
from support import PATIENCE, address, need

import tensorhop as hop

KEPT_BY_LIBRARY = ["retried", "to_all", "topic", "publication", "cache"]
ROUTES = ["channel", "request", "reply", "stream", *KEPT_BY_LIBRARY]


class Routes:
    """Carries a dict, or any object, from a sender to a receiver, both in this process."""

    def __init__(self, pool, kind):
        name = kind.__name__
        self.pool, self.kind = pool, kind
        self.ends = {
            "channel": (hop.Producer(pool, name, kind), hop.Consumer(pool, name, kind)),
            "topic": (hop.Broadcaster(pool, name, kind), hop.Subscriber(pool, name, kind)),
        }
        self.server = hop.Server(pool, name, kind, kind)
        self.client = hop.Client(pool, name, kind, kind)
        self.cache = hop.Cache(pool, name, kind)

    def carry(self, route, value):
        message = {"x": value}
        if route in self.ends:
            self.ends[route][0].send(message)
            return self.ends[route][1].receive(PATIENCE)["x"]
        if route == "publication":
            hop.publish(self.pool, "latest", message, kind=self.kind)
            return hop.lookup(self.pool, "latest", self.kind)["x"]
        if route == "cache":
            self.cache.put("latest", message)
            return self.cache.find("latest")["x"]
        if route in ("reply", "stream"):
            stream = self.client.stream({})
            call = self.server.accept(PATIENCE)
            (call.reply if route == "reply" else call.write)(message)
            return stream.receive(PATIENCE)["x"]
        if route == "to_all":
            (future,) = self.client.submit_to_all(message)
        else:
            future = self.client.submit(message, retries=int(route == "retried"))
        call = self.server.accept(PATIENCE)
        future.cancel()
        return call.request["x"]


@dataclasses.dataclass(eq=False)
class Variable:
    value: Any  # a Tensor, a NumPy array or a PyTorch tensor
    model: np.ndarray  # Local views of the value are views of this.
    buffer: object  # the same for all that one party has of one buffer
    private: bool = False  # It is on pages that PyTorch has been given.

    def is_torch(self):
        return not isinstance(self.value, hop.Tensor | np.ndarray)

    def place(self):
        if isinstance(self.value, hop.Tensor):
            return self.value.raw
        return self.value.data_ptr() if self.is_torch() else address(self.value)

    def writable(self):
        if isinstance(self.value, hop.Tensor):
            return self.value.writable
        return self.is_torch() or self.value.flags.writeable


class Program:
    def __init__(self, pool, routes, seed, torch):
        self.pool, self.routes, self.torch = pool, routes, torch
        self.random = random.Random(seed)
        self.size = 40_000 if seed % 4 == 0 else 6  # PyTorch's pages are mapped, or copied.
        self.variables = []
        self.number = 0

    def step(self):
        if len(self.variables) < 2 or self.random.random() < 0.08:
            model = np.arange(self.size, dtype=np.int32) + self.next_number()
            self.variables.append(Variable(self.pool.tensor(model), model, object()))
            return
        actions = [self.send, self.write, self.view, self.make_writable, self.variables.remove]
        (action,) = self.random.choices(actions, [6, 5, 5, 1, 5])
        action(self.random.choice(self.variables))

    def check(self):
        for each in self.variables:
            seen = each.value.numpy() if not isinstance(each.value, np.ndarray) else each.value
            assert np.array_equal(seen, each.model)

    def next_number(self):
        self.number += 1
        return self.number

    def write(self, variable):
        array = variable.value.numpy() if isinstance(variable.value, hop.Tensor) else variable.value
        index, number = self.random.randrange(len(variable.model)), self.next_number()
        try:
            array[index] = number
        except ValueError:
            assert not variable.writable()
        else:
            variable.model[index] = number

    def view(self, variable):
        value, skip = variable.value, self.random.randrange(min(2, len(variable.model)))
        if not isinstance(value, hop.Tensor):
            view = dataclasses.replace(variable, value=value[skip:], model=variable.model[skip:])
        elif self.torch is not None and self.random.random() < 0.4:
            if not value.writable and not variable.private:
                variable.model, variable.buffer = variable.model.copy(), object()
                variable.private = True
            way = self.random.choice([hop.Tensor.torch, self.torch.from_dlpack])
            view = dataclasses.replace(variable, value=way(value))
        elif skip:
            part = value.slice(0, 1, value.size)
            view = dataclasses.replace(variable, value=part, model=variable.model[1:])
        else:
            view = dataclasses.replace(variable, value=value.numpy())
        self.variables.append(view)

    def make_writable(self, variable):
        if isinstance(variable.value, hop.Tensor):
            assert variable.value.make_writable().writable
            variable.model, variable.buffer, variable.private = (
                variable.model.copy(),
                object(),
                False,
            )

    def send(self, variable):
        route, moved = self.random.choice(ROUTES), self.random.random() < 0.5
        routes = self.random.choice(self.routes)
        others = [x for x in self.variables if x is not variable and x.buffer is variable.buffer]
        place, was_writable, model = variable.place(), variable.writable(), variable.model.copy()
        value = routes.carry(route, hop.move(variable.value) if moved else variable.value)
        got = Variable(value, model, object())
        got.private = got.is_torch() and self.pool.tensor(value).raw != got.place()
        if not (others or variable.private or variable.is_torch()) or not (
            was_writable or variable.private
        ):
            assert got.place() == place
            assert got.writable() == (was_writable and moved and route not in KEPT_BY_LIBRARY)
        elif not (moved or variable.private or got.is_torch()):
            assert not got.writable()
        if moved:
            self.variables.remove(variable)
            self.forget_tensors_that_went_too(others)
        self.variables.append(got)

    def forget_tensors_that_went_too(self, others):
        for other in others:
            try:
                self.pool.tensor(other.value)
            except hop.InvalidArgumentError:
                assert isinstance(other.value, hop.Tensor), "an array cannot refuse a read"
                self.variables.remove(other)


@pytest.mark.parametrize("with_torch", [False, True])
def test_every_read_equals_the_models_or_the_write_was_refused(with_torch):
    torch = need("torch", "python/test --torch installs it") if with_torch else None
    pool = hop.Pool.create(capacity=256 << 20)
    routes = [Routes(pool, dict), Routes(pool, object)]
    for seed in range(100):
        program = Program(pool, routes, seed, torch)
        for step in range(120):
            try:
                program.step()
                program.check()
            except Exception as error:
                raise AssertionError(f"seed {seed}, step {step}") from error
