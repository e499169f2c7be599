"""Public services with open licences, and where each has imagery."""

from __future__ import annotations

import functools
import json
import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from crossview_ros.geometry.local_frame import M_PER_DEG

BORDER_M = 5000.0  # The outlines are off by a kilometre or two, and providers fly a little past their borders.


@dataclass(frozen=True)
class Preset:
    url: str
    max_zoom: int
    credit: str


PRESETS = {
    "usa": Preset(
        "https://gis.apfo.usda.gov/arcgis/rest/services/NAIP/USDA_CONUS_PRIME/ImageServer/tile/{z}/{y}/{x}",
        19,
        "USDA NAIP, public domain",
    ),
    "france": Preset(
        "https://data.geopf.fr/tms/1.0.0/ORTHOIMAGERY.ORTHOPHOTOS/{z}/{x}/{y}.jpeg", 19, "© IGN, Licence Ouverte"
    ),
    "switzerland": Preset(
        "https://wmts.geo.admin.ch/1.0.0/ch.swisstopo.swissimage/default/current/3857/{z}/{x}/{y}.jpeg",
        19,
        "© swisstopo",
    ),
    "netherlands": Preset(
        "https://service.pdok.nl/hwh/luchtfotorgb/wmts/v1_0/Actueel_orthoHR/EPSG:3857/{z}/{x}/{y}.jpeg",
        21,
        "© Beeldmateriaal Nederland, CC BY 4.0",
    ),
    "austria": Preset(
        "https://mapsneu.wien.gv.at/basemap/bmaporthofoto30cm/normal/google3857/{z}/{y}/{x}.jpeg",
        20,
        "© basemap.at, CC BY 4.0",
    ),
    "spain": Preset("https://tms-pnoa-ma.idee.es/1.0.0/pnoa-ma/{z}/{x}/{-y}.jpeg", 20, "© PNOA, CC BY 4.0"),
    "baden-wuerttemberg": Preset(
        "https://owsproxy.lgl-bw.de/owsproxy/ows/WMS_LGL-BW_ATKIS_DOP_20_C?LAYERS=IMAGES_DOP_20_RGB",
        18,
        "© LGL-BW, dl-de/by-2-0",
    ),
    "bavaria": Preset(
        "https://geoservices.bayern.de/od/wms/dop/v1/dop20?LAYERS=by_dop20c",
        18,
        "© Bayerische Vermessungsverwaltung, CC BY 4.0",
    ),
    "north-rhine-westphalia": Preset(
        "https://www.wms.nrw.de/geobasis/wms_nw_dop?LAYERS=nw_dop_rgb", 19, "Geobasis NRW, dl-de/zero-2-0"
    ),
    "berlin": Preset(
        "https://gdi.berlin.de/services/wms/truedop_2024?LAYERS=truedop_2024", 18, "Geoportal Berlin, dl-de/zero-2-0"
    ),
    "lower-saxony": Preset(
        "https://opendata.lgln.niedersachsen.de/doorman/noauth/dop_wms?LAYERS=ni_dop20", 18, "© LGLN, CC BY 4.0"
    ),
}


def presets_at(latitude: float, longitude: float) -> list[str]:
    """The preset whose area holds the place, then those of its close neighbours, nearest first."""
    place = np.array([longitude, latitude])
    scale = M_PER_DEG * np.array([math.cos(math.radians(latitude)), 1])
    depths_m: dict[str, float] = {}
    for name, ring, low, high in _outlines():
        if np.all(np.maximum(low - place, place - high) * scale < BORDER_M):
            depth_m = cv2.pointPolygonTest(((ring - place) * scale).astype(np.float32), (0, 0), True)
            depths_m[name] = max(depth_m, depths_m.get(name, -math.inf))
    return sorted((name for name in depths_m if depths_m[name] > -BORDER_M), key=lambda name: -depths_m[name])


@functools.cache
def _outlines() -> list[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Rings of longitude and latitude, simplified from Natural Earth (public domain), with their bounds."""
    stored = json.loads(Path(__file__).with_name("coverage.json").read_text())
    rings = [(name, np.cumsum(np.reshape(steps, (-1, 2)), 0) * stored["degrees"]) for name, steps in stored["rings"]]
    return [(name, ring, ring.min(0), ring.max(0)) for name, ring in rings]
