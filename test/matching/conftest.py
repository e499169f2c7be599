import pytest
import torch

from crossview_ros.matching.loading import load_matcher
from crossview_ros.settings.model import ModelSettings
from crossview_ros.simulation.atlas import Atlas


@pytest.fixture(scope="session")
def matcher():
    return load_matcher(ModelSettings())


@pytest.fixture(scope="session")
def unseen():
    return Atlas(8, 0, torch.device("cpu"), unseen=True)
