"""Finding images that are nearly the same, by comparing small grey thumbnails.

A thumbnail hardly changes when an image is resized, recompressed, brightened or given noise. The
comparison also tries each mirroring and quarter turn, and small shifts, zooms and rotations.
"""

from __future__ import annotations

import itertools
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDE = 16
"""The side of a thumbnail. In a smaller image, only identical copies are found."""

Thumbnails = NDArray[np.uint8]
"""An array of grey thumbnails, of shape count × SIDE × SIDE."""
Groups = NDArray[np.int64]
"""A number for each example, which the members of a group share."""

_NEIGHBOURS = 12
_DISTANCES = (0.0005, 0.001, 0.002, 0.004, 0.008, 0.015, 0.025, 0.04, 0.06)
"""The thresholds at which copies are looked for, as one minus two thumbnails' correlation."""
_VIEW_PENALTY = 0.003
"""A penalty on the distance of a shifted, zoomed or rotated view, which may fit by chance."""
_GAP = 3
"""How many times closer copies must be to each other than to the images around them."""
_LARGEST_SHARE = 2 / 3
"""The largest share of a class that may count as copies. A larger group is merely alike."""
_SEARCHED_EXACTLY = 10_000
"""The largest class in which neighbours are found exactly, which takes quadratic time."""
_BATCH = 512


def thumbnails(images: NDArray[Any]) -> Thumbnails:
    """Shrink images (count × height × width × channels) to grey thumbnails of full contrast.

    An image of one colour, or one that is smaller than a thumbnail, gives zeros.
    """
    count, height, width, _ = images.shape
    found = np.zeros((count, SIDE, SIDE), np.uint8)
    if min(height, width) < SIDE:
        return found
    images = images[:, :: max(height // 128, 1), :: max(width // 128, 1)]
    down, across = map(_box_filter, images.shape[1:3])
    for start in range(0, count, _BATCH):
        planes = np.moveaxis(images[start : start + _BATCH], 3, 0)
        small = down @ sum(plane.astype(np.float64) for plane in planes) @ across.T
        small -= small.min(axis=(1, 2), keepdims=True)
        highest = small.max(axis=(1, 2), keepdims=True)
        found[start : start + _BATCH] = (255 * small / np.where(highest, highest, 1)).round()
    return found


@cache
def _box_filter(length: int) -> NDArray[np.float64]:
    """Return how much each pixel overlaps each thumbnail pixel, in whole numbers to stay exact."""
    pixels, cells = np.arange(length) * SIDE, np.arange(SIDE)[:, None] * length
    overlap = np.minimum(pixels + SIDE, cells + length) - np.maximum(pixels, cells)
    return np.asarray(overlap.clip(0), np.float64)


def linked(count: int, firsts: Any, seconds: Any) -> Groups:
    """Group `count` examples so that each of `firsts` is with its partner in `seconds`."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(firsts), bool), (firsts, seconds)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1], np.int64)


def near_copies(images: Thumbnails) -> Groups:
    """Group the images of one class that are nearly the same.

    Likeness alone would join all the trousers of a catalogue. So a group must also stand apart:
    when the distance that joins images is multiplied by `_GAP`, it may gain only a few more.
    """
    count, rows = len(images), np.flatnonzero(images.any(axis=(1, 2)))
    if len(rows) < 2:
        return np.arange(count)
    neighbours = _candidates(images[rows])
    distances = (_distances(images[rows], neighbours) / _detail(images[rows])[:, None]).ravel()
    firsts, seconds = rows.repeat(neighbours.shape[1]), rows[neighbours].ravel()

    def group_sizes(limit: float) -> NDArray[np.int64]:
        groups = linked(count, firsts[distances <= limit], seconds[distances <= limit])
        return np.bincount(groups)[groups]

    copies = np.zeros(len(distances), bool)
    for limit in _DISTANCES:
        tight, loose = group_sizes(limit), group_sizes(_GAP * limit)
        stands_apart = (loose <= 1.25 * tight) & (tight <= _LARGEST_SHARE * count)
        copies |= (distances <= limit) & stands_apart[firsts]
    return linked(count, firsts[copies], seconds[copies])


def _unit(vectors: NDArray[Any]) -> NDArray[np.float64]:
    """Centre and scale the last axis, so that a dot product is a correlation."""
    centred = vectors - vectors.mean(axis=-1, keepdims=True)
    return np.asarray(centred / (np.sqrt(np.square(centred).sum(axis=-1, keepdims=True)) + 1e-9))


def _detail(images: Thumbnails) -> NDArray[np.float64]:
    """Return 1 for each image, or less for a mere gradient, which resembles others by chance."""
    from scipy import fft

    coarsest = fft.dctn(images, axes=(1, 2), norm="ortho")[:, :2, :2].reshape(-1, 4)[:, 1:]
    finer = 1 - np.square(coarsest).sum(axis=1) / (SIDE**2 * images.var(axis=(1, 2)))
    return np.asarray(np.square(finer / 0.1).clip(1e-3, 1))


def _candidates(images: Thumbnails) -> NDArray[np.int64]:
    """Return each image's nearest neighbours by its coarsest frequencies, itself among them."""
    from scipy import fft, spatial

    # Mirroring changes only the signs of these coefficients, and a quarter turn transposes them.
    coarse = np.abs(fft.dctn(images, axes=(1, 2), norm="ortho")[:, :5, :5])
    coarse /= images.std(axis=(1, 2), keepdims=True)
    turned = coarse.transpose(0, 2, 1)
    features = np.where(np.tri(5, dtype=bool), coarse + turned, np.abs(coarse - turned))
    features = features.reshape(len(images), -1)[:, 1:].round(6)
    count = min(_NEIGHBOURS + 1, len(images))
    slack = 0 if len(images) <= _SEARCHED_EXACTLY else 2
    return np.asarray(spatial.KDTree(features).query(features, count, eps=slack)[1], np.int64)


@cache
def _warps() -> Any:
    """Return a sparse matrix from a thumbnail to its middle under each small change of view."""
    from scipy import ndimage, sparse

    steps = (-1, -0.5, 0, 0.5, 1)
    views = [(1.0, 0.0, down, across) for down, across in itertools.product(steps, steps)]
    views += [(0.87, 0.0, down, across) for down, across in itertools.product(steps, steps)]
    views += [(0.93, 0.0, 0, 0), (0.8, 0.0, 0, 0)]
    views += [(1.0, angle, 0, 0) for angle in np.radians([-15, -10, -5, 5, 10, 15])]
    centre = (SIDE - 1) / 2
    y, x = np.mgrid[2 : SIDE - 2, 2 : SIDE - 2].reshape(2, -1) - centre
    points = np.concatenate(
        [
            zoom * np.exp(1j * angle) * (x + 1j * y) + complex(centre + across, centre + down)
            for zoom, angle, down, across in views
        ]
    )
    pixels = np.eye(SIDE**2).reshape(-1, SIDE, SIDE)
    where = points.imag, points.real
    return sparse.csr_array([ndimage.map_coordinates(one, where, order=1) for one in pixels])


def _distances(images: Thumbnails, neighbours: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return one minus the highest correlation that any view gives an image with each neighbour."""
    found = np.empty(neighbours.shape)
    for start in range(0, len(images), _BATCH):
        own, others = images[start : start + _BATCH], images[neighbours[start : start + _BATCH]]
        found[start : start + _BATCH] = 1 - _correlations(own, others)
    return found


def _correlations(own: Thumbnails, others: Thumbnails) -> NDArray[np.float64]:
    count = len(own)

    def highest(views: NDArray[Any], targets: NDArray[Any]) -> NDArray[np.float64]:
        size = targets[0, 0].size
        views, targets = (_unit(one.reshape(count, -1, size)) for one in (views, targets))
        return np.asarray((views @ targets.transpose(0, 2, 1)).max(axis=1))

    turns = [np.rot90(own, turn, axes=(1, 2)) for turn in range(4)]
    turned = highest(np.stack([*turns, *(one[..., ::-1] for one in turns)], axis=1), others)
    # Blurring hides the detail that a view between two of those tried would put out of place.
    blur = _blur()
    views, middles = (blur @ own @ blur.T).reshape(count, -1) @ _warps(), blur @ others @ blur.T
    middles = middles[..., 2:-2, 2:-2]
    moved = highest(views, np.concatenate([middles, middles[..., ::-1]], axis=1))
    return np.asarray(np.maximum(turned, moved.reshape(count, 2, -1).max(axis=1) - _VIEW_PENALTY))


def _blur() -> NDArray[np.float64]:
    weights = 4 * np.eye(SIDE) + np.eye(SIDE, k=1) + np.eye(SIDE, k=-1)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
