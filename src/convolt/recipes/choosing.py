"""Which way of training suits the data and the options."""

from __future__ import annotations

import warnings

from convolt.data import Manifest, Part, Survey
from convolt.recipes.backbones import has_pooled_features
from convolt.recipes.fine_tuning import FineTuning, earlier_model
from convolt.recipes.options import Options
from convolt.recipes.probes import Probe
from convolt.recipes.recipe import SMALL_SIDE, Approach, side_of
from convolt.recipes.scratch import HARD, Scratch
from convolt.recipes.segmentation import Segmenting
from convolt.recipes.transfer import Transfer
from convolt.zoo import ARCHITECTURES

_SMALLEST_PHOTO = 24
_MOST_SMALL_PHOTOS = {"quick": 1500, "normal": 10_000, "best": 50_000}
"""From more, a small network learns enough, and far sooner."""


def approach_for(manifest: Manifest, survey: Survey, options: Options, shown: bool) -> Approach:
    """Photos are worth pretrained networks, unless they are to be shrunk to thumbnails."""
    if manifest.kind.per_pixel:
        return Segmenting(survey, options)
    if options.start is not None:
        if not has_pooled_features(start := earlier_model(options.start)):
            return FineTuning(survey, options, start)
        if options.asks_for_epochs:
            raise ValueError(
                "the earlier model is a head on frozen features, which learns without epochs: "
                "leave out the options for epochs, batch size, rate and augmentation"
            )
        return Transfer(survey, options, shown, start=start)
    own = side_of((survey.height, survey.width))
    wanted = side_of(options.sides) if options.sides else own
    photos = max(own, wanted) > SMALL_SIDE <= wanted
    if options.forbids_pretrained or not (photos or options.weights or options.arch):
        return Scratch(survey, options)
    # The networks that cannot be built untrained are large ones, whose features are best left be.
    tunes = options.arch in ARCHITECTURES or (options.weights and not options.arch)
    if tunes or options.asks_for_epochs:
        return FineTuning(survey, options)
    return Transfer(survey, options, shown)


def reconsidered(
    approach: Approach, train: Part, survey: Survey, options: Options, shown: bool
) -> Approach:
    """Small colour pictures, if they are few and hard, are photos after all."""
    if (
        not isinstance(approach, Scratch)
        or any((options.scratch, options.arch, options.size, options.asks_for_epochs))
        or approach.shape[2] != 3
        or min(approach.shape[:2]) < _SMALLEST_PHOTO
        or len(train) > _MOST_SMALL_PHOTOS[options.effort]
        or Probe.of_patches(train, approach.task(train), **options.placement).unexplained <= HARD
    ):
        return approach
    try:
        return Transfer(survey, options, shown, shape=approach.shape)
    except ConnectionError as error:
        advice = "Training goes on from scratch, which is likely to be far less accurate."
        warnings.warn(f"{error} {advice}", stacklevel=2)
        return approach
