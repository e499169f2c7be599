"""Prints the tables of docs/fusion.md: `python test/fusion_figures.py accuracy` or `long`."""

import functools
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from synthetic_drive import AT_SITE, IMAGERY, PeakMatcher, Run, drive_along, localize, observing, seconds

from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.files import write_geotiff
from crossview_ros.imagery.opening import open_imagery
from crossview_ros.localizer import Localizer
from crossview_ros.matching.loading import load_matcher
from crossview_ros.settings.imagery import ImagerySettings
from crossview_ros.simulation.drive import SITE, simulate_drive
from crossview_ros.simulation.scene import Scene

CONDITIONS = {
    "Consumer GNSS": {},
    "15 m multipath jump": {"gnss": "canyon"},
    "No fixes after 35%": {"outage": True},
    "Wheels slip for 2 s": {"odometry": "slipping"},
    "No wheel odometry": {"odometry": "none"},
    "RTK": {"gnss": "rtk"},
    "Mirrored imagery": {"mirrored": True},
}


class Site:
    """A scene with its imagery on disk, driven through the whole product. Each photo is rendered once."""

    def __init__(self, scene, folder):
        self.route, self._scene, self._folder, self._photos = scene.route, scene, folder, {}

    def photo(self, camera, base_T_optical, map_T_base):
        key = camera, base_T_optical.tobytes(), map_T_base
        if key not in self._photos:
            self._photos[key] = self._scene.photo(camera, base_T_optical, map_T_base)
        return self._photos[key]

    def localize(self, mirrored=False, **options):
        path = self._folder / f"mirrored_{mirrored}.tif"
        if not path.exists():
            rgb, grid = self._scene.aerial()
            write_geotiff(path, np.ascontiguousarray(rgb[::-1]) if mirrored else rgb, LocalFrame(*SITE), grid)
        drive = simulate_drive(self, **options)
        localizer = Localizer(AT_SITE, shipped_matcher(), open_imagery(ImagerySettings(source=str(path))))
        return Run(drive, localizer).play(drive.measurements)


@functools.cache
def shipped_matcher():
    return load_matcher(AT_SITE.model)


def accuracy():
    rows = {name: [] for name in CONDITIONS}
    for seed, kind in enumerate(["town", "suburb"]):
        with tempfile.TemporaryDirectory() as folder:
            site = Site(Scene(900 + seed, kind), Path(folder))
            for name, options in CONDITIONS.items():
                full = site.localize(seed=seed, length_m=160, **options).settled
                blind = localize(full.drive, problem=lambda time_s: "no camera").settled
                rows[name].append(
                    [full.gnss_rmse_m, blind.rmse_m, full.rmse_m, full.inside_95, np.median(full.sigmas_m)]
                )
    for name, figures in rows.items():
        gnss_m, blind_m, full_m = np.sqrt(np.mean(np.square(figures), axis=0))[:3]
        inside, sigma_m = np.mean(figures, axis=0)[3:]
        print(f"| {name} | {gnss_m:.2f} | {blind_m:.2f} | {full_m:.2f} | {inside:.0%} | {sigma_m:.2f} |")


def long():
    x = np.arange(0, 2000, 40.0)
    drive = drive_along(np.column_stack([x, 30 * np.sin(x / 50)]))
    matcher = PeakMatcher(drive)
    with observing(drive):
        localizer = Localizer(AT_SITE, matcher, IMAGERY)
    for tenth, part in enumerate(np.array_split(drive.measurements, 10), 1):
        started_s = time.process_time()
        run = Run(drive, localizer).play(part)
        cost_ms = 1e3 * (time.process_time() - started_s) / (seconds(part[-1].stamp_ns) - seconds(part[0].stamp_ns))
        matcher.queries.clear()
        matcher.prepared.clear()
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"| {tenth} | {cost_ms:.0f} | {peak_mb:.0f} | {run.rmse_m:.2f} |")


if __name__ == "__main__":
    {"accuracy": accuracy, "long": long}[sys.argv[1]]()
