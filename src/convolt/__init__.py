"""Train and run convolutional networks on machine code made for your processor.

The public names are listed in `convolt.api`. They load on first use, so that the command line
starts at once.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from convolt import lazy

__version__ = "0.2.0"

if "PMI_RANK" in os.environ:  # From here on, a rank that fails ends its MPI job.
    import_module("convolt.training.parallel")

if TYPE_CHECKING:
    from convolt.api import *  # noqa: F403
else:
    __getattr__, __dir__ = lazy.exports(__name__)
