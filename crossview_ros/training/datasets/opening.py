"""From what follows `--data` to a data set."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from crossview_ros.errors import CrossviewError
from crossview_ros.settings import Settings
from crossview_ros.training.datasets.cvusa import Cvusa
from crossview_ros.training.datasets.kitti import Kitti
from crossview_ros.training.datasets.oxford import Oxford
from crossview_ros.training.datasets.sample import Dataset
from crossview_ros.training.datasets.simulated import Simulated, SimulatedSite
from crossview_ros.training.datasets.vigor import Vigor

SIMULATED = "simulated"
BENCHMARKS: dict[str, type[Vigor | Kitti | Oxford | Cvusa]] = {
    "vigor": Vigor,
    "kitti": Kitti,
    "oxford": Oxford,
    "cvusa": Cvusa,
}
VARIANTS = {SIMULATED: Simulated.VARIANTS} | {name: kind.VARIANTS for name, kind in BENCHMARKS.items()}


def open_dataset(
    text: str,
    training: bool,
    variants: Collection[str] = (),
    settings: Settings | None = None,
    preferred: Collection[str] = (),
) -> Dataset:
    """`text` is a name, a path, or `name:path`. Variants that are only `preferred` apply where they exist."""
    kind, path = _recognise(text)
    offered = VARIANTS.get(kind, ())
    if unknown := sorted(set(variants) - set(offered)):
        raise CrossviewError(f"{text} has no variant {unknown[0]}; it has {', '.join(offered) or 'none'}")
    variants = {*variants, *(variant for variant in preferred if variant in offered)}
    if kind == SIMULATED:
        return SimulatedSite(training) if "one-site" in variants else Simulated(training, variants)
    if kind in BENCHMARKS:
        return BENCHMARKS[kind](path, training, variants)
    # Only your own data needs the libraries for maps and bags.
    from crossview_ros.training.datasets.drive import open_drive
    from crossview_ros.training.datasets.photos import Photos

    settings = settings or Settings()
    return open_drive(path, settings) if kind == "bag" else Photos(path, settings.imagery)


def _recognise(text: str) -> tuple[str, Path]:
    name, _, rest = text.partition(":")
    if text == SIMULATED or name in BENCHMARKS:
        return name, Path(rest or name).expanduser()
    path = Path(text).expanduser()
    for name, benchmark in BENCHMARKS.items():
        if any((path / marker).exists() for marker in benchmark.MARKERS):
            return name, path
    if path.is_file():
        return ("bag" if path.suffix in (".bag", ".mcap", ".db3", ".zstd", ".yaml") else "photos"), path
    if any(any(path.glob(pattern)) for pattern in ("metadata.yaml", "*.bag", "*.mcap", "*.db3")):
        return "bag", path
    raise CrossviewError(
        f"{text} {'is no data set that can be recognised' if path.exists() else 'does not exist'}; give {SIMULATED}, "
        f"a CSV of photos, a bag, or one of {', '.join(BENCHMARKS)} as NAME:FOLDER, which shows the expected layout"
    )
