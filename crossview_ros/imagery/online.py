"""Imagery from the network: a URL, a preset, or whichever presets cover the place."""

from __future__ import annotations

import threading
from collections.abc import Iterator

from crossview_ros.geometry.grid import Grid
from crossview_ros.geometry.local_frame import LocalFrame
from crossview_ros.imagery.addresses import Address
from crossview_ros.imagery.cache import TileCache
from crossview_ros.imagery.presets import PRESETS, Preset, presets_at
from crossview_ros.imagery.service import TileService
from crossview_ros.imagery.source import Patch
from crossview_ros.imagery.tiles import TiledImagery
from crossview_ros.imagery.warping import blank, centre_of, overlay
from crossview_ros.settings.imagery import ImagerySettings

NO_PRESET = (
    "No open imagery preset covers this place: name a GeoTIFF, a folder or a tile URL "
    "with --imagery, or the launch argument imagery."
)


class OnlineImagery:
    """`auto` chooses anew for each read, so that a drive may cross a border, and a wild first fix decides nothing."""

    def __init__(self, settings: ImagerySettings) -> None:
        self.cache = TileCache(settings)
        name = settings.source.lower()
        self._auto = name == "auto"
        presets = PRESETS if self._auto else {name: PRESETS.get(name, Preset(settings.source, settings.max_zoom, ""))}
        self._services = {
            name: TileService(
                Address(preset.url),
                self.cache,
                max_zoom=min(preset.max_zoom, settings.max_zoom),
                timeout_s=settings.timeout_s,
                credit=preset.credit,
            )
            for name, preset in presets.items()
        }
        self._credits = {} if self._auto else {self._services[name].credit: None}  # a set that keeps its order
        self._lock = threading.Lock()

    @property
    def credit(self) -> str:
        with self._lock:
            return "; ".join(self._credits)

    def services_at(self, latitude: float, longitude: float) -> list[TileService]:
        return [self._services[name] for name in (presets_at(latitude, longitude) if self._auto else self._services)]

    def read(self, frame: LocalFrame, grid: Grid) -> Patch:
        services = self.services_at(*centre_of(frame, grid))
        return overlay(grid, self._layers(services, frame, grid)) if services else blank(grid, NO_PRESET)

    def close(self) -> None:
        for service in self._services.values():
            service.close()

    def _layers(self, services: list[TileService], frame: LocalFrame, grid: Grid) -> Iterator[Patch]:
        for service in services:
            patch = TiledImagery(service).read(frame, grid)
            if patch.valid.any():
                with self._lock:
                    self._credits[service.credit] = None
            yield patch
