"""Train and run convolutional networks on machine code made for your processor.

The public names are listed in `convolt.api`. They load on first use, so that the command line
starts at once.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if "PMI_RANK" in os.environ:  # From here on, a rank that fails ends its MPI job.
    import_module("convolt.training.parallel")

if TYPE_CHECKING:
    from convolt.api import *  # noqa: F403
else:

    def __getattr__(name):
        if name.isidentifier() and find_spec(f"convolt.{name}"):
            return import_module(f"convolt.{name}")
        api = import_module("convolt.api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
        hint = import_module("convolt.errors").suggestion(name, api.__all__)
        raise AttributeError(f"module 'convolt' has no attribute {name!r}{hint}")

    def __dir__():
        return [*globals(), *import_module("convolt.api").__all__]
