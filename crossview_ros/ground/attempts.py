"""One explanation of a pair of pictures, and how far it can be believed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from crossview_ros.ground.egomotion import SHIFT, Fit, expected_rays
from crossview_ros.ground.tracking import Picture, Tracks

FAR, NEAR = 0.05, 0.1  # nearness; only ground within ten camera heights tells one speed from another
MOVING_HEIGHTS = 0.05
MIN_GROUND_POINTS, PLENTY_OF_GROUND_POINTS = 8, 30
MIN_GROUND_SHARE, GOOD_GROUND_SHARE = 0.3, 0.5
MIN_STILL_SHARE = 0.35
STANDING_STILL_SHARE = 0.7  # a bonnet, the traffic ahead and the far distance all keep still while the robot moves
MAX_DOUBTFUL_SURPRISE = 20.0  # χ² of the four tilt angles under their prior


@dataclass(frozen=True, eq=False)
class Attempt:
    before: Picture
    after: Picture
    base_R_optical: np.ndarray
    tracks: Tracks
    fit: Fit

    @property
    def moving(self) -> bool:
        return self.travel >= MOVING_HEIGHTS

    @property
    def travel(self) -> float:
        """In camera heights."""
        return float(np.linalg.norm(self.fit.state[SHIFT]))

    @property
    def usable(self) -> bool:
        enough_ground = self.fit.ground[self.fit.nearness > FAR].sum() >= MIN_GROUND_POINTS
        return bool(enough_ground and self.fit.still.mean() >= MIN_STILL_SHARE)

    @property
    def convincing(self) -> bool:
        """Ground that streams past cannot agree by chance, but standing has to be borne out by most of the picture."""
        if not self.moving:
            return bool(self.fit.still.mean() >= STANDING_STILL_SHARE)
        near = self.fit.ground[self.fit.nearness > NEAR]
        share = MIN_GROUND_SHARE if near.sum() >= PLENTY_OF_GROUND_POINTS else GOOD_GROUND_SHARE
        return bool(near.sum() >= share * (near.size + 1))

    @property
    def credible(self) -> bool:
        """With a wild enough tilt, a wall or a lorry's flank passes for the ground."""
        return self.convincing or (self.moving and self.fit.surprise < MAX_DOUBTFUL_SURPRISE)

    def expected_rays(self, rays: np.ndarray) -> np.ndarray:
        return expected_rays(rays, self.fit.state, self.base_R_optical)
