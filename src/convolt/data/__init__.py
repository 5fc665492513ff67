"""From users' files to arrays: pictures, data set layouts, splits and augmentation.

The public names are listed in `convolt.data.api`. Code that only predicts imports from the modules
themselves, and so is spared loading the readers of data sets.
"""

from typing import TYPE_CHECKING

from convolt import lazy

if TYPE_CHECKING:
    from convolt.data.api import *  # noqa: F403
else:
    __getattr__, __dir__ = lazy.exports(__name__)
