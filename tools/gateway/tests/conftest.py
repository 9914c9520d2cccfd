import pytest

pytest.register_assert_rewrite("harness")

from harness import World  # noqa: E402


@pytest.fixture
def world():
    made = World()
    yield made
    made.close()
