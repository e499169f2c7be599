"""NavSatFix, with every way that receivers say "no fix" or "no covariance"."""

from __future__ import annotations

import math

import numpy as np

from crossview_ros.errors import CrossviewError
from crossview_ros.measurements import Fix
from crossview_ros.messages.fields import Message, stamp_ns, usable_covariance

NO_FIX_SIGMA_M = 1000.0  # receivers without a fix repeat their last position with an accuracy of kilometres
UNKNOWN_COVARIANCE = 0
STATUS_UNSET = -2  # the default since Jazzy
STATUS_SBAS = 1


def read_fix(message: Message) -> Fix:
    latitude, longitude = float(message.latitude), float(message.longitude)
    if message.status.status == STATUS_UNSET:
        raise CrossviewError(f"the receiver has no fix, or its driver sets no status ({STATUS_UNSET}); it must set one")
    if message.status.status < 0:
        raise CrossviewError(f"the receiver has no fix (status {message.status.status}); it needs a view of the sky")
    if not (abs(latitude) <= 90 and -180 <= longitude <= 360) or max(abs(latitude), abs(longitude)) < 1e-6:
        raise CrossviewError(f"the receiver has no fix (at {latitude:g}, {longitude:g}); it needs a view of the sky")
    covariance = np.reshape(message.position_covariance, (3, 3))[:2, :2]
    known = message.position_covariance_type != UNKNOWN_COVARIANCE
    if known and NO_FIX_SIGMA_M**2 < (variance := covariance.diagonal().max()) < math.inf:
        raise CrossviewError(f"the receiver has no fix (sigma {variance**0.5:.3g} m); it needs a view of the sky")
    return Fix(
        stamp_ns(message.header.stamp),
        latitude,
        longitude - 360 if longitude > 180 else longitude,
        usable_covariance(covariance) if known else None,
        altitude_m=float(message.altitude) if math.isfinite(message.altitude) else 0.0,
        sbas=message.status.status == STATUS_SBAS,
    )
