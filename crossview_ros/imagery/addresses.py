"""The URL of each tile of an XYZ, TMS, WMTS or WMS service."""

from __future__ import annotations

import re
from collections.abc import Callable
from urllib.parse import urlsplit

from crossview_ros.errors import CrossviewError
from crossview_ros.imagery.secrets import VARIABLE, key_from_environment, without_keys
from crossview_ros.imagery.tiles import EQUATOR_M, TileId
from crossview_ros.settings.redaction import redact

_FIELD = re.compile(r"(\$?)\{([^{}]*)\}")
_ALIASES = {"zoom": "z", "tilematrix": "z", "tilecol": "x", "tilerow": "y", "bbox-epsg-3857": "bbox", "q": "quadkey"}
WMS_TILE_PX = 512  # A WMS server's time goes by the request more than by the pixel.


def _bbox(tile: TileId) -> str:
    edges = (tile.x, tile.y_from_south, tile.x + 1, tile.y_from_south + 1)
    return ",".join(f"{(edge / 2**tile.zoom - 0.5) * EQUATOR_M:.4f}" for edge in edges)


def _quadkey(tile: TileId) -> str:
    return "".join(str((tile.x >> bit & 1) + 2 * (tile.y >> bit & 1)) for bit in reversed(range(tile.zoom)))


_VALUES: dict[str, Callable[[TileId], object]] = {
    "z": lambda tile: tile.zoom,
    "x": lambda tile: tile.x,
    "y": lambda tile: tile.y,
    "-y": lambda tile: tile.y_from_south,
    "s": lambda tile: "abc"[(tile.x + tile.y) % 3],
    "bbox": _bbox,
    "quadkey": _quadkey,
}


class Address:
    """Only `url` holds the key."""

    def __init__(self, source: str) -> None:
        source = re.sub("%7B(.*?)%7D", r"{\1}", source, flags=re.IGNORECASE)  # as copied from a browser
        try:
            parts = urlsplit(source)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or re.search(r"[\x00-\x1f]", source):
            raise CrossviewError("The imagery URL is malformed: it must start with http:// or https:// and a host.")
        self.name = redact(f"{parts.scheme}://{parts.netloc}")
        self._template = _FIELD.sub(self._standard_field, source)
        fields = {name for dollar, name in _FIELD.findall(self._template) if not dollar}
        self.tile_px = 512 if "@2x" in source else 256
        if "z" not in fields and re.search(r"[?&](service=wms(&|$)|layers=)", source, re.IGNORECASE):
            self._template, self.tile_px = self._get_map(self._template), WMS_TILE_PX
        elif parts.path.lower().endswith((".tif", ".tiff")) and not fields:
            raise CrossviewError(f"The GeoTIFF at {self.name} is remote: download it, and name the file.")
        elif not (fields & {"bbox", "quadkey"} or ({"z", "x"} <= fields and fields & {"y", "-y"})):
            raise CrossviewError(
                f"The imagery URL at {self.name} needs {{z}}, {{x}} and {{y}} or {{-y}}; a WMS needs ?LAYERS=name."
            )
        self.identity = without_keys(self._template)

    def url(self, tile: TileId) -> str:
        """Raises CrossviewError if a key is not in the environment."""
        return _FIELD.sub(
            lambda field: key_from_environment(field[2]) if field[1] else str(_VALUES[field[2]](tile)), self._template
        )

    def _standard_field(self, field: re.Match[str]) -> str:
        name = _ALIASES.get(field[2].lower(), field[2].lower())
        if name in _VALUES:
            return f"{{{name}}}"
        if VARIABLE.fullmatch(field[0]):
            return field[0]
        known = ", ".join(f"{{{name}}}" for name in _VALUES)  # The unknown one may be a key typed in braces.
        raise CrossviewError(f"The imagery URL at {self.name} has a field other than {known} or ${{VARIABLE}}.")

    def _get_map(self, template: str) -> str:
        """Asking in Web Mercator makes WMS one more tile service, and avoids the swapped axes of version 1.3.0."""
        base, _, query = template.partition("?")
        given = {pair.partition("=")[0].upper(): pair for pair in query.split("&") if pair}
        if not given.get("LAYERS", "").partition("=")[2]:
            raise CrossviewError(f"The WMS at {self.name} needs a layer: add LAYERS=name, from its GetCapabilities.")
        defaults = {"VERSION": "1.3.0", "STYLES": "", "FORMAT": "image/jpeg"}
        crs = "SRS" if given.get("VERSION", "").partition("=")[2].startswith(("1.0", "1.1")) else "CRS"
        ours = {"SERVICE": "WMS", "REQUEST": "GetMap", crs: "EPSG:3857", "BBOX": "{bbox}"}
        ours |= dict.fromkeys(("WIDTH", "HEIGHT"), str(WMS_TILE_PX))
        kept = [pair for name, pair in given.items() if name not in {*ours, "SRS", "CRS"}]
        added = {name: value for name, value in defaults.items() if name not in given} | ours
        return f"{base}?{'&'.join(kept + [f'{name}={value}' for name, value in added.items()])}"
