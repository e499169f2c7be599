"""Follows points between two images of any lens, and tells images that have none to follow.

Ground near the camera stretches too much between frames for a tracker that only shifts patches. So the earlier image
is first warped by the expected motion, and only what that leaves over is tracked.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from crossview_ros.geometry.cameras import Camera
from crossview_ros.ground.sampling import shrink

WORKING_PIXELS = 160_000
MAP_STEP_PX = 4
CELL_PX = 16
WINDOW_PX = 16  # a multiple of 8 is the quickest
BLUR_PX, WARPED_BLUR_PX = 0.8, 0.45  # warping has already blurred the one image
PYRAMID_LEVELS = 3
MAX_POINTS = 400
MIN_TEXTURE = 0.15  # mean square gradient in the weakest direction, in grey levels a pixel
FLOOR_PX = 0.1  # interpolation and compression leave this much, however sharp a corner is
LOOSEST_PX = 4.0

DARK_BELOW = 20  # grey levels; even the brightest parts of a dark image stay under it
SATURATED_ABOVE = 248
MIN_EDGE = 2.5  # grey levels, after shrinking has averaged sensor noise away
NOISE_SHARE = 0.3  # of the difference between neighbouring pixels: more than shrinking leaves of any noise
MIN_DETAIL_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class WorkingImage:
    """A frame at the working size, and the points in it that are worth following."""

    grey: np.ndarray
    smooth: np.ndarray
    uv: np.ndarray  # (n, 2)
    rays: np.ndarray  # (n, 3), optical
    texture: np.ndarray  # (n, 2, 2): the mean outer product of the gradient around each point


@dataclass(frozen=True, eq=False)
class Tracks:
    """Points seen in two frames, as unit rays in the optical frame."""

    after: np.ndarray  # (n, 3)
    before: np.ndarray  # (n, 3)
    whiten: np.ndarray  # (n, 2, 3): takes a small change of `before` to standard deviations
    area_px2: np.ndarray  # (n,): the size of one square standard deviation
    uv: np.ndarray  # (n, 2): where `after` is in the working image


class Tracker:
    def __init__(self, camera: Camera, mask: np.ndarray | None = None) -> None:
        shrinking = min(1.0, math.sqrt(WORKING_PIXELS / (camera.width * camera.height)))
        self._size = (
            max(2 * CELL_PX, round(camera.width * shrinking)),
            max(2 * CELL_PX, round(camera.height * shrinking)),
        )
        self.camera = camera.resized(*self._size)
        # One node beyond each edge, so that the warp is interpolated everywhere.
        nodes = (np.arange(-1, side // MAP_STEP_PX + 2) * MAP_STEP_PX + (MAP_STEP_PX - 1) / 2 for side in self._size)
        self._node_rays = self.camera.rays(np.stack(np.meshgrid(*nodes), axis=-1)).astype(np.float32)
        self.usable = self._between_nodes(np.isfinite(self._node_rays[..., 0]).astype(np.uint8) * 255)
        if mask is not None:
            self.usable = np.minimum(self.usable, cv2.resize(mask, self._size, interpolation=cv2.INTER_AREA))
        self.usable = (self.usable == 255).astype(np.uint8) * 255
        self._inner = self._choosable = _inside(self.usable)

    def avoid(self, mask: np.ndarray | None) -> None:
        """From now on, choose no points where this image of the working size is 0."""
        self._choosable = self._inner if mask is None else self._inner & _inside(mask)

    def grey(self, rgb: np.ndarray) -> np.ndarray:
        """The image at the working size."""
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        while grey.shape[1] >= 2 * self._size[0] and grey.shape[0] >= 2 * self._size[1]:
            grey = cv2.resize(grey, (grey.shape[1] // 2, grey.shape[0] // 2))
        return cv2.resize(grey, self._size)

    def picture(self, grey: np.ndarray, down: np.ndarray) -> WorkingImage:
        """Take the best point of each cell, so that faint asphalt counts beside bright foliage."""
        smooth = cv2.GaussianBlur(grey, (5, 5), BLUR_PX)
        dx, dy = (cv2.Sobel(smooth, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
        products = [shrink(product, 2, 2) for product in (dx * dx, dx * dy, dy * dy)]
        xx, xy, yy = (cv2.GaussianBlur(product, (7, 7), 1.8) for product in products)
        weakest = (xx * yy - xy * xy) / (xx + yy + 1e-6) * self._choosable[1::2, 1::2]

        cell, core = CELL_PX // 2, CELL_PX // 2 - 2  # a gap keeps neighbouring cells from taking the same corner
        rows, columns = weakest.shape[0] // cell, weakest.shape[1] // cell
        cells = weakest[: rows * cell, : columns * cell].reshape(rows, cell, columns, cell).transpose(0, 2, 1, 3)
        v, u = np.divmod(cells[..., :core, :core].reshape(rows, columns, -1).argmax(-1), core)
        v, u = (v + cell * np.arange(rows)[:, None]).ravel(), (u + cell * np.arange(columns)).ravel()
        textured = weakest[v, u] > MIN_TEXTURE
        v, u = v[textured], u[textured]
        uv = 2.0 * np.column_stack([u, v])
        rays = self.camera.rays(uv)
        # Only the ground gives scale, so it is the rest that is thinned, and evenly.
        order = (np.arange(len(uv)) * 0.618034) % 1 - 0.5 * (rays @ down > 0.05)
        kept = np.sort(np.argsort(order)[:MAX_POINTS])
        texture = np.stack([xx[v, u], xy[v, u], xy[v, u], yy[v, u]], axis=-1).reshape(-1, 2, 2)
        return WorkingImage(grey, smooth, uv[kept], rays[kept], texture[kept].astype(float))

    def warp(
        self, before: np.ndarray, after: np.ndarray, expect: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The earlier image as it should look now, at the later one's exposure, and where that is known."""
        uv, valid = self.camera.project(expect(self._node_rays))
        source = self._between_nodes(uv)
        warped = cv2.remap(before, source, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        node_u, node_v = np.clip(uv + 0.5, 0, np.array(self._size, np.float32) - 1).astype(np.intp).transpose(2, 0, 1)
        known = self._between_nodes((valid & self._inner[node_v, node_u]).astype(np.uint8) * 255) > 127
        old, new = (image[::8, ::8][known[::8, ::8]] for image in (warped, after))
        ratios = ((new + 1.0) / (old + 1.0))[np.maximum(old, new) < 250]
        return cv2.convertScaleAbs(warped, alpha=float(np.median(ratios)) if ratios.size else 1.0), known

    def track(
        self,
        before: WorkingImage,
        after: WorkingImage,
        expect: Callable[[np.ndarray], np.ndarray],
        levels: int = PYRAMID_LEVELS,
    ) -> Tracks | None:
        """`expect` takes rays of the later frame to where they should have been in the earlier one."""
        warped, known = self.warp(before.grey, after.grey, expect)
        chosen = np.flatnonzero(known[after.uv[:, 1].astype(int), after.uv[:, 0].astype(int)])
        if not chosen.size:
            return None
        found, status, mismatch = cv2.calcOpticalFlowPyrLK(
            after.smooth,
            cv2.GaussianBlur(warped, (5, 5), WARPED_BLUR_PX),
            after.uv[chosen].astype(np.float32),
            None,
            winSize=(WINDOW_PX, WINDOW_PX),
            maxLevel=levels,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02),
            minEigThreshold=1e-5,
        )
        rays = expect(self.camera.rays(found + np.array([[[0, 0]], [[0.1, 0]], [[0, 0.1]]])))
        rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
        u, v = np.clip(found + 0.5, 0, np.array(self._size) - 1).astype(int).T
        good = (status.ravel() == 1) & known[v, u] & np.isfinite(rays).all(axis=(0, 2))
        if not good.any():
            return None
        chosen, (ray, right, below) = chosen[good], rays[:, good]
        across, down = (right - ray) * 10, (below - ray) * 10
        to_px = np.stack([np.cross(down, ray), np.cross(ray, across)], axis=1)
        to_px /= np.maximum(np.abs(np.einsum("ni,ni->n", to_px[:, 0], across)), 1e-15)[:, None, None]

        # A point is as sure, along each axis of its texture, as that texture stands out from the patches' mismatch.
        strengths, axes = np.linalg.eigh(after.texture[chosen])
        noise = (mismatch[good] + 0.5) / 4
        sigmas_px = np.minimum(np.sqrt(FLOOR_PX**2 + noise**2 / np.maximum(strengths, 1e-6)), LOOSEST_PX)
        whiten = axes.transpose(0, 2, 1) / sigmas_px[..., None] @ to_px
        return Tracks(after.rays[chosen], ray, whiten, sigmas_px.prod(-1), after.uv[chosen])

    def _between_nodes(self, values: np.ndarray) -> np.ndarray:
        full = cv2.resize(values, None, fx=MAP_STEP_PX, fy=MAP_STEP_PX, interpolation=cv2.INTER_LINEAR)
        return full[MAP_STEP_PX : MAP_STEP_PX + self._size[1], MAP_STEP_PX : MAP_STEP_PX + self._size[0]]


def image_problem(grey: np.ndarray, usable: np.ndarray) -> str:
    """Why this image is useless, or nothing. `usable` is 255 where the camera sees the world and 0 elsewhere."""
    covered = "the image shows no detail: the lens may be covered"
    small, inside = shrink(grey, 4, 4), shrink(usable, 4, 4) == 255
    if not inside.any():
        return covered
    darkest, brightest = np.percentile(small[inside], [5, 95])
    if brightest < DARK_BELOW:
        return "the image is dark"
    if darkest > SATURATED_ABOVE:
        return "the image is overexposed"
    smooth = cv2.GaussianBlur(small.astype(np.float32), (0, 0), 1.0)
    edges = np.abs(smooth - cv2.blur(smooth, (7, 7)))[inside]
    noise = np.median(cv2.absdiff(grey[::8, 1:], grey[::8, :-1]))
    return covered if np.mean(edges > max(MIN_EDGE, NOISE_SHARE * noise)) < MIN_DETAIL_SHARE else ""


def _inside(mask: np.ndarray) -> np.ndarray:
    """Where a whole tracking window fits."""
    return cv2.erode(mask, np.ones((WINDOW_PX + 1, WINDOW_PX + 1)), borderType=cv2.BORDER_CONSTANT, borderValue=0) > 0
