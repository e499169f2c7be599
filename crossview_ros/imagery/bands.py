"""Turns a file's bands, of any number and depth, into 8-bit RGB and a mask."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

Levels = tuple[float, float]  # the values that become black and white

SAMPLE_PX = 64
SAMPLES_A_SIDE = 6


def read_rgb(
    dataset: DatasetReader, window: Window, shape: tuple[int, int], levels: Levels
) -> tuple[np.ndarray, np.ndarray]:
    values, valid = _read(dataset, window, shape)
    if dataset.colorinterp[0] == ColorInterp.palette:
        colours = np.array(list(dataset.colormap(1).values()), np.uint8)[values[0]]
        return np.ascontiguousarray(colours[..., :3]), valid & (colours[..., 3] > 0)
    if is_deep(dataset):
        black, white = levels
        scaled = (np.where(valid, values, black).astype(np.float32) - black) * (255 / (white - black))
        values = np.clip(scaled + 0.5, 0, 255).astype(np.uint8)
    return cv2.merge(list(values) * (3 // len(values))), valid


def is_deep(dataset: DatasetReader) -> bool:
    return dataset.dtypes[0] != "uint8"


def measure_levels(datasets: Iterable[DatasetReader]) -> Levels:
    """One stretch for all bands, files and reads, from fixed samples: a place looks the same however it is read."""
    values = np.concatenate([_sample(dataset) for dataset in datasets] or [np.empty(0)])
    if not values.size:
        return 0.0, 255.0
    low, high = np.percentile(values, [0.1, 99.9]).tolist()
    if low >= 0 and 64 < high <= 255:  # eight bits in a wider type
        return 0.0, 255.0
    headroom = 0.05 * (high - low) or 1.0
    return low - headroom, high + headroom


def _sample(dataset: DatasetReader) -> np.ndarray:
    height, width = min(SAMPLE_PX, dataset.height), min(SAMPLE_PX, dataset.width)
    reads = [
        _read(dataset, Window(left, top, width, height), (height, width))
        for top in np.linspace(0, dataset.height - height, SAMPLES_A_SIDE, dtype=int)
        for left in np.linspace(0, dataset.width - width, SAMPLES_A_SIDE, dtype=int)
    ]
    if not any(valid.any() for _, valid in reads):  # a narrow survey in a wide file
        reads = [_read(dataset, Window(0, 0, dataset.width, dataset.height), (512, 512))]
    return np.concatenate([values[:, valid & values.any(0)].ravel() for values, valid in reads])


def _read(dataset: DatasetReader, window: Window, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    meanings = dataset.colorinterp
    colours = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
    if all(colour in meanings for colour in colours):
        bands = [meanings.index(colour) + 1 for colour in colours]
    else:
        bands = [1, 2, 3] if dataset.count >= 3 else [1]
    resampling = Resampling.nearest if meanings[0] == ColorInterp.palette else Resampling.average
    values = dataset.read(bands, window=window, out_shape=(len(bands), *shape), resampling=resampling)
    valid = np.ones(shape, bool)
    if ColorInterp.alpha in meanings:  # Only zero is transparent: near infrared is often labelled alpha.
        valid &= dataset.read(meanings.index(ColorInterp.alpha) + 1, window=window, out_shape=shape) > 0
    elif MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
        valid &= dataset.read_masks(1, window=window, out_shape=shape) > 0
    if dataset.nodata is not None:
        valid &= (values != dataset.nodata).any(0)
    if values.dtype.kind == "f":
        valid &= np.isfinite(values).all(0)
    return values, valid
