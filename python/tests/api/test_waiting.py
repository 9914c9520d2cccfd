import select

import numpy as np
import pytest
from support import PATIENCE

import tensorhop as hop


def test_a_wait_set_gives_keys_and_a_descriptor(pool):
    out, into = hop.Producer(pool, "numbers"), hop.Consumer(pool, "numbers")
    with hop.WaitSet(pool) as sources:
        sources.add(into, 7)
        assert sources.wait(0) == []
        out.send(np.zeros(1))
        assert select.select([sources], [], [], PATIENCE)[0] == [sources]
        assert sources.wait() == [7]
        into.close()
        assert sources.wait(0) == []
    with pytest.raises(hop.ClosedError):
        sources.wait(0)


def test_wait_returns_the_sources_that_are_ready_or_closed(pool):
    ins = [hop.Consumer(pool, name) for name in "abc"]
    assert hop.wait(ins, 0.01) == []
    out = hop.Producer(pool, "c")
    out.send(np.zeros(1))
    assert hop.wait(ins) == [ins[2]]
    ins[0].close()
    assert hop.wait([*ins, out]) == [ins[0], ins[2], out]


def test_what_is_no_source_is_refused(pool):
    with pytest.raises(TypeError, match="cannot be waited for"):
        hop.wait([pool])
