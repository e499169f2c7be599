"""`crossview prefetch`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crossview_ros.cli.options import ConfigOption, FixOption, ImageryOption, SetOption, resolve_settings
from crossview_ros.cli.terminal import progress_bar
from crossview_ros.errors import CrossviewError

if TYPE_CHECKING:
    from crossview_ros.imagery.areas import Shape
    from crossview_ros.settings.imagery import ImagerySettings


def prefetch(
    route: Annotated[Path | None, typer.Argument(metavar="ROUTE", help="A GPX or GeoJSON file, or a bag.")] = None,
    box: Annotated[str | None, typer.Option(metavar="LAT,LON,LAT,LON", help="Two opposite corners of an area.")] = None,
    margin: Annotated[float, typer.Option(metavar="METRES", min=0, max=1000, help="How far around it to go.")] = 200,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="State the count and size, and fetch nothing.")] = False,
    imagery: ImageryOption = None,
    fix: FixOption = None,
    config: ConfigOption = None,
    overrides: SetOption = None,
) -> None:
    """Download the encoder and an area's imagery, so that everything then runs with no network."""
    from crossview_ros.imagery.opening import is_online, open_imagery

    settings = resolve_settings(config, overrides, imagery)
    shapes = _shapes(route, box, fix)
    problem = ""
    if not is_online(settings.imagery.source):
        open_imagery(settings.imagery).close()
        typer.echo("The imagery is on disk already.")
    elif shapes:
        problem = _fetch_imagery(settings.imagery, shapes, margin, dry_run)
    else:
        typer.echo("No imagery is fetched without a route, a bag or --box.")
    if not dry_run and not settings.model.encoder:
        from crossview_ros.model.encoder import fetch_encoder

        typer.echo(f"The encoder is in {fetch_encoder()}.")
    if problem:
        raise CrossviewError(problem)


def _shapes(route: Path | None, box: str | None, fix_topic: str | None) -> list[Shape]:
    import numpy as np

    from crossview_ros.imagery import areas

    shapes = [] if box is None else areas.box_area(box)
    if route is None:
        return shapes
    if not route.exists():
        raise CrossviewError(f"There is no {route}: name a GPX or GeoJSON file or a bag, or give corners with --box.")
    if route.suffix.lower() in areas.ROUTE_SUFFIXES:
        return shapes + areas.route_area(route)
    from crossview_ros.messages.playback import read_fixes

    return shapes + areas.drive_area(np.array([(fix.latitude, fix.longitude) for fix in read_fixes(route, fix_topic)]))


def _fetch_imagery(settings: ImagerySettings, shapes: list[Shape], margin_m: float, dry_run: bool) -> str:
    """Returns what went wrong, if anything did."""
    from contextlib import closing

    from crossview_ros.imagery.online import OnlineImagery
    from crossview_ros.imagery.planning import plan_tiles
    from crossview_ros.imagery.prefetching import Tally, prefetch_tiles
    from crossview_ros.imagery.service import megabytes
    from crossview_ros.model.layout import PIXEL_M

    with closing(OnlineImagery(settings)) as imagery:
        plan = plan_tiles(imagery, shapes, margin_m, PIXEL_M)
        for service, tiles in plan.items():
            size_mb = megabytes(len(tiles), service.tile_px)
            typer.echo(f"{len(tiles):,} tiles, about {size_mb:,.1f} MB, from {service.address.name} {service.credit}")
        places = (place for shape in shapes for place in shape.lat_lon[:: -(len(shape.lat_lon) // 50 + 1)])
        if not all(imagery.services_at(*place) for place in places):
            typer.echo("Part of the area has no open imagery preset, and is left out.")
        if dry_run:
            return ""
        tally, total = Tally(), sum(map(len, plan.values()))
        try:
            with progress_bar("Fetching") as on_progress:
                prefetch_tiles(plan, tally, lambda: on_progress((tally.kept + tally.missing) / total))
        except KeyboardInterrupt:
            typer.echo("Stopped. The same command carries on from here.")
            raise typer.Exit(130) from None
        finally:
            missing = f" The provider has no imagery for {tally.missing:,}." if tally.missing else ""
            typer.echo(
                f"{tally.kept:,} tiles, {tally.kept_bytes / 1e6:,.1f} MB, are in {imagery.cache.folder}.{missing}"
            )
    if tally.problem:
        return f"{total - tally.kept - tally.missing:,} tiles are still to fetch. {tally.problem}"
    return "" if tally.kept else "The source has no imagery of this area: check the coordinates and the URL."
