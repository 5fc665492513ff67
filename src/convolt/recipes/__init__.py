"""From labelled pictures to a trained model, with every choice made from the data."""

from convolt.recipes.job import Job, claimed, train
from convolt.recipes.options import Options

__all__ = ["Job", "Options", "claimed", "train"]
