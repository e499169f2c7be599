import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossview_ros.fusion.gaussian import GATE, Gaussian, chi_squared, isotropic
from crossview_ros.geometry.poses import rotation


def product(a, b):
    gain = a.covariance @ np.linalg.inv(a.covariance + b.covariance)
    return Gaussian(a.mean + gain @ b.offset_from(a), a.covariance - gain @ a.covariance)


def test_the_gate_is_on_the_squared_distance():
    assert chi_squared(np.array([10.0, 0.0]), np.eye(2)) == 100 > 49.5 > GATE


def test_headings_either_side_of_west_are_close():
    a, b = (Gaussian(np.array([0, 0, math.radians(deg)]), np.eye(3)) for deg in (179, -179))
    assert math.degrees(b.offset_from(a)[2]) == pytest.approx(2)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(-3, 3), st.floats(-3, 3), st.floats(-math.pi, math.pi), st.floats(0.1, 1.5))
def test_dividing_the_prior_out_gives_the_measurement_back(east, north, yaw_rad, sigma_m):
    prior = Gaussian(np.array([0, 0, yaw_rad]), isotropic(2, 0.2))
    measured = Gaussian(np.array([east, north, yaw_rad + 0.1]), np.diag([sigma_m**2, 0.04, 1e-4]))
    found = product(prior, measured).divided_by(prior)
    np.testing.assert_allclose(found.offset_from(measured), 0, atol=1e-6)
    np.testing.assert_allclose(found.covariance, measured.covariance, atol=1e-6)


def test_a_ridge_constrains_only_the_direction_across_it():
    along, across = rotation(0.5).T
    covariance = isotropic(0, 0.01)
    covariance[:2, :2] = 3.9 * np.outer(along, along) + 0.1 * np.outer(across, across)
    found = Gaussian(np.zeros(3), covariance).divided_by(Gaussian(np.zeros(3), isotropic(2, 0.2))).covariance[:2, :2]
    assert along @ found @ along > 100**2
    assert across @ found @ across == pytest.approx(0.1, rel=0.05)
