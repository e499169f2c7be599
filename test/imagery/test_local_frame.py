import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossview_ros.errors import CrossviewError
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.tiles import m_per_px


def test_north_is_true_north():
    assert LocalFrame(47.478, 19.05666).to_xy(47.47889944, 19.05666) == pytest.approx([0, 100], abs=0.005)


@pytest.mark.parametrize("seam", [-84, 0, 180])
def test_no_seam_at_a_utm_edge_the_meridian_or_the_date_line(seam):
    beyond = (seam + 0.0001 + 180) % 360 - 180
    assert LocalFrame(40, seam - 0.0001).to_xy(40, beyond) == pytest.approx([17.079, 0], abs=0.001)


def test_no_seam_at_the_equator():
    assert LocalFrame(-0.0001, 32).to_xy(0.0001, 32) == pytest.approx([0, 22.115], abs=0.001)


def test_map_scale_shrinks_with_latitude():
    assert [m_per_px(20, 40.7176), m_per_px(20, 47.593)] == pytest.approx([0.1132, 0.1007], abs=5e-5)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.floats(-89, 89), st.floats(-180, 180), st.floats(-5e4, 5e4), st.floats(-5e4, 5e4))
def test_metres_survive_the_way_through_degrees(latitude, longitude, east, north):
    frame = LocalFrame(latitude, longitude)
    assert frame.to_xy(*frame.to_lat_lon(np.array([east, north]))) == pytest.approx([east, north], abs=0.002)


@pytest.mark.parametrize("place", [(91, 0), (np.nan, 0), (0, np.inf)])
def test_a_datum_off_the_earth_is_refused(place):
    with pytest.raises(CrossviewError, match="no place on Earth"):
        LocalFrame(*place)
