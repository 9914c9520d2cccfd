from types import SimpleNamespace

import pytest

pytest.register_assert_rewrite("harness")

from harness import World, eventually  # noqa: E402

MODELS = ["echo", "hold", "count", "fail", "die", "views", "complex", "declared", "fixed", "notes"]
MODELS += ["sparing", *["who", "gated"] * 2]


def pytest_generate_tests(metafunc):
    if "route" in metafunc.fixturenames:
        metafunc.parametrize("route", metafunc.module.ROUTES, indirect=True, scope="module")


@pytest.fixture(scope="module")
def route(request):
    """A way to all the models: "CLIENT", or "CLIENT over PROTOCOL" through an importer."""
    way, _, over = request.param.partition(" over ")
    world, names = World(), sorted(set(MODELS))
    try:
        machine = world.machine(*MODELS)
        gateway = world.export(machine, "--threads", 2, *names)
        if over:
            middle = world.machine()
            world.import_(middle, gateway.url if over == "http" else gateway.address, *names)
            gateway = world.export(middle, *names)
        yield SimpleNamespace(way=way, machine=machine, gateway=gateway, machines=world.machines)
    finally:
        world.close()


@pytest.fixture
def leaves_nothing_in_any_pool(route):
    yield
    eventually(lambda: all(machine.used() == 0 for machine in route.machines))


@pytest.fixture
def client(route, world):
    return world.client_by(route.way, route.gateway)


@pytest.fixture
def world():
    made = World()
    yield made
    made.close()
