"""Telling from their paths which image files were made from one photo or one clip."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

_EDIT = (
    r"(?:aug(?:mented|mentation)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?|ation)?|zoom(?:ed)?"
    r"|crop(?:ped)?|shear(?:ed)?|shift(?:ed)?|bright(?:ness)?|nois[ey]|blur(?:red)?|copy|frame)"
)
_DERIVED_NAMES = (
    re.compile(r"(.+?)(?:_(?:jpe?g|png))?\.rf\.[0-9a-f]{32}"),  # Roboflow's exports
    re.compile(rf"(.+?)[-_ ]+{_EDIT}(?![a-z]).*"),
    re.compile(r"(?:aug(?:mented)?|[hv]?flip(?:ped)?|rotated)\d*[-_ ](?:\d+[-_ ](?=[a-z]))?(.+)"),
)
_CLIP = re.compile(r"(?<![a-z])(clip|video|vid|frame|seq|sequence|patient|subject)s?(?![a-z])")
_FEWEST_FOLDERS = 3

Links = list[tuple[int, int]]
"""Pairs of positions whose examples belong together."""


def same_original(paths: Sequence[str], labels: Sequence[str]) -> Links:
    """Link files such as `a_flip.png` and `a_aug2.png` to each other, and to `a.png`."""
    originals: dict[tuple[str, str], list[int]] = defaultdict(list)
    derived: dict[tuple[str, str], list[int]] = defaultdict(list)
    for place, (path, label) in enumerate(zip(paths, labels, strict=True)):
        stem = os.path.splitext(os.path.basename(path))[0].lower()
        match = next(filter(None, (pattern.fullmatch(stem) for pattern in _DERIVED_NAMES)), None)
        (derived if match else originals)[label, match[1] if match else stem].append(place)
    links, class_sizes = [], Counter(labels)
    for key, places in derived.items():
        family = originals[key] + places
        if 2 * len(family) > class_sizes[key[0]]:  # such as wheat_crop_1, wheat_crop_2 and so on
            continue
        # Where folders use the same names for different files, a copy is of the one beside it.
        names = [os.path.basename(paths[place]) for place in family]
        reused = len(set(names)) < len(names)
        firsts: dict[str, int] = {}
        for place in family:
            folder = os.path.dirname(paths[place]) if reused else ""
            links.append((place, firsts.setdefault(folder, place)))
    return links


def same_folder(paths: Sequence[str], labels: Sequence[str]) -> Links:
    """Link the files of each folder that holds one clip, patient or the like.

    Such a folder holds one class and no other folder of images. Its class has at least three such
    folders, or two with names such as `clip1/` or `frame_001.png`.
    """
    folders: dict[str, list[int]] = defaultdict(list)
    for place, path in enumerate(paths):
        folders[os.path.dirname(path)].append(place)
    parents = set(map(os.path.dirname, folders))
    by_class: dict[str, list[list[int]]] = defaultdict(list)
    for folder, places in folders.items():
        label = labels[places[0]]
        is_one_class = all(labels[place] == label for place in places)
        if is_one_class and folder not in parents and os.path.basename(folder) != label:
            by_class[label].append(places)

    def is_clip(places: list[int]) -> bool:
        return bool(_CLIP.search(" ".join(paths[places[0]].lower().split(os.sep)[-2:])))

    return [
        (place, places[0])
        for clips in by_class.values()
        if len(clips) >= _FEWEST_FOLDERS or (len(clips) > 1 and all(map(is_clip, clips)))
        for places in clips
        for place in places[1:]
    ]
