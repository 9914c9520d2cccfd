"""The C++ headers that come with the package."""

from pathlib import Path

from .. import _core


def get_include() -> str:
    """Returns the folder of the C++ headers that this package was built from, for `-I`.

    An extension that is built with them can open this process's pools, and take their arrays
    without a copy. It needs Boost's headers too, and a rebuild for each release of tensorhop.
    """
    return str(Path(_core.__file__).with_name("include"))
