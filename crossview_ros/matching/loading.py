"""The matcher that a weights file describes."""

from __future__ import annotations

from crossview_ros.errors import CrossviewError
from crossview_ros.matching.default import RECIPE, DefaultMatcher
from crossview_ros.matching.interface import Matcher
from crossview_ros.model.weights import Weights, load_weights
from crossview_ros.settings.model import ModelSettings


def load_matcher(settings: ModelSettings, kind: type[DefaultMatcher] = DefaultMatcher) -> Matcher:
    """`kind` runs weights of the default recipe. `matching.threaded` has those for several threads."""
    return matcher_of(load_weights(settings.weights), settings, kind)


def matcher_of(weights: Weights, settings: ModelSettings, kind: type[DefaultMatcher] = DefaultMatcher) -> Matcher:
    if weights.recipe == RECIPE:
        return kind(weights, settings)
    from crossview_ros.matching.papers import NETWORKS, PaperMatcher  # the default need not wait for these

    if weights.recipe not in NETWORKS:
        raise CrossviewError(
            f"weights of the recipe {weights.recipe} match no imagery, and serve only `crossview evaluate`; "
            f"give those of {RECIPE}, {' or '.join(NETWORKS)}"
        )
    return PaperMatcher(weights, settings)
