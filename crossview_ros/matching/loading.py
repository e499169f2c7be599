"""The matcher that a weights file describes."""

from __future__ import annotations

from crossview_ros.matching.default import DefaultMatcher
from crossview_ros.matching.interface import Matcher
from crossview_ros.model.weights import load_weights
from crossview_ros.settings.model import ModelSettings


def load_matcher(settings: ModelSettings) -> Matcher:
    return DefaultMatcher(load_weights(settings.weights), settings)
