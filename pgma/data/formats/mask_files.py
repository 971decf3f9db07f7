"""Labels that are images: `images/` and `masks/` folders, and VOC's, CVAT's and Roboflow's."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgma.data.formats.combine import MASKS, Part
from pgma.data.formats.folder import LabelFolder, listing
from pgma.data.formats.legend import NAME_LISTS, Entry, Legend, read_name_list
from pgma.data.formats.pairing import Pair
from pgma.data.formats.shapes import UNNAMED
from pgma.data.labelled import LabelledSet, Sample
from pgma.data.masks import VOID, Value, read_labels
from pgma.data.object_ids import are_object_ids, each_one_region
from pgma.errors import PgmaError

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("dining table", "dog", "horse", "motorbike", "person", "potted plant", "sheep", "sofa"),
    *("train", "tv monitor"),
)
# So many masks of a set are enough to tell what its values are.
_LOOKED_AT = 30


@dataclass(frozen=True)
class MaskOptions:
    """See `read_labelled`."""

    names: Mapping[Value, str] = field(default_factory=dict)
    void: Value | None = None
    min_area: float = 0.0
    instances: bool | None = None


@dataclass(frozen=True, eq=False)
class MaskSample(Sample):
    """`values` gives each class's values in the mask file, or None for whatever is not black.

    `ids` is a file that numbers the objects, which may be the mask file.
    """

    file: Path
    values: Mapping[str, Sequence[Value] | None]
    void: Value | None
    file_page: int = 0
    ids: Path | None = None

    def mask(self, name: str) -> NDArray[np.uint8]:
        labels = read_labels(self.file, self.file_page)
        values = self.values.get(name, ())
        mask = np.zeros(labels.codes.shape, np.uint8)
        for where in [labels.codes != 0] if values is None else map(labels.where, values):
            mask |= where
        if self.void is not None:
            mask[labels.where(self.void)] = VOID
        return mask

    def objects(self, name: str) -> NDArray[Any] | None:
        return None if self.ids is None else read_labels(self.ids, self.file_page).codes


class _Scan(NamedTuple):
    """What one mask holds. `found` gives the file's own value for each of the set's."""

    pair: Pair
    found: dict[Value, Value]
    shares: dict[Value, float]
    void: Value | None
    palette: bool


def read_label_map(root: Path) -> list[Entry]:
    """Each index's name and colour in a folder's labelmap.txt."""
    return list(read_name_list(root / "labelmap.txt").values())


def is_pascal(root: Path, mask: Path) -> bool:
    """Whether this is VOC's own data, not a user's classes in its layout."""
    named = re.fullmatch(r"20(0[7-9]|1[0-2])_\d{6}", mask.stem)
    return bool(named) and (root / "ImageSets").is_dir()


def read_masks(folder: LabelFolder, pairs: Sequence[Pair], options: MaskOptions) -> list[Part]:
    """A set for the masks that each list of names describes, and one for those that have none."""
    lists = {home: folder.nearest(NAME_LISTS, home) for home in {pair.home for pair in pairs}}
    groups = defaultdict(list)
    for pair in pairs:
        groups[lists[pair.home]].append(pair)
    parts = []
    for file, own in groups.items():
        listed = read_name_list(file) if file else {}
        if not (file and file.name == "labelmap.txt") and is_pascal(own[0].home, own[0].mask):
            listed |= {index: Entry(name) for index, name in enumerate(VOC_CLASSES, start=1)}
        folder.used.update([file] if file and listed else [])
        parts.append(_read(file.parent if file else folder.root, own, listed, options))
    return parts


def _read(
    root: Path, pairs: Sequence[Pair], listed: Mapping[int, Entry], options: MaskOptions
) -> Part:
    legend = Legend(listed, options.names)
    scans = [_scan(pair, legend) for pair in pairs]
    void = None if options.void is None else legend.value(options.void)
    present = {value for scan in scans for value in scan.found}
    notes = [
        f"No mask in {root} holds the value {value}, which --{option} gives."
        for option, values in (("label", options.names), ("void", [options.void]))
        for value in values
        if value is not None and legend.value(value) not in present
    ]
    if void is None and not _unify_binary(scans, legend):
        voids = {scan.void for scan in scans} & present
        void = next((each for each in voids if each not in legend.names), None)
    values = {value for scan in scans for value in scan.found} - legend.background - {void}

    numbered, hint = _are_instances(root, scans, values, legend, options)
    if numbered:
        name = next(iter(legend.classes.values()), UNNAMED)
        samples = [_objects(scan, name, void, options) for scan in scans]
        classes, unnamed = [name], [] if legend.classes else [name]
        key = f"Their values are ids of objects of one class, {name}"
    else:
        notes += legend.fit(values)
        name_of = legend.name_all(values, void)
        samples = [_classes(scan, name_of, void, options) for scan in scans]
        classes = list(name_of.values())
        unnamed = [name for value, name in name_of.items() if value not in legend.names]
        key = ", ".join(f"{value} is {name}" for value, name in name_of.items() if value in values)
        key += f"; {void} is void" if void is not None else ""
    data = LabelledSet(
        root.resolve().name,
        tuple(samples),
        tuple(dict.fromkeys(classes)),
        texts=dict.fromkeys(unnamed),
        notes=(f"{root}: masks for {len(samples)} images. {key or 'All are empty'}.{hint}", *notes),
    )
    return Part(data, MASKS, {sample: sample.file for sample in samples})


def _scan(pair: Pair, legend: Legend) -> _Scan:
    labels = read_labels(pair.mask, pair.mask_page)
    found = {legend.settle(value, labels): value for value in labels.areas}
    shares = {value: labels.areas[own] / labels.codes.size for value, own in found.items()}
    return _Scan(pair, found, shares, labels.void, bool(labels.palette))


def _unify_binary(scans: Sequence[_Scan], legend: Legend) -> bool:
    """Make one class of masks that are saved as 0/1 here and as 0/255 there, if these are."""
    present = {value for scan in scans for value in scan.found}
    plain = {value for scan in scans if not scan.palette for value in scan.found}
    together = any(scan.found.keys() >= {1, VOID} for scan in scans)
    if together or len(legend.classes) > 1 or not present - {0} == plain - {0} == {1, VOID}:
        return False
    old, new = (VOID, 1) if 1 in legend.names else (1, VOID)
    for scan in scans:
        if old in scan.found:
            scan.found[new], scan.shares[new] = scan.found.pop(old), scan.shares.pop(old)
    return True


def _are_instances(
    root: Path, scans: Sequence[_Scan], values: set[Value], legend: Legend, options: MaskOptions
) -> tuple[bool, str]:
    """Whether the values are ids of objects, and how to say otherwise if that is in doubt."""
    if options.instances and len(named := set(legend.classes.values())) > 1:
        raise PgmaError(
            f"--instances makes one class of the masks in {root}, but they have the names "
            f"{listing(sorted(named))}: drop it, or keep one name."
        )
    if options.instances is not None:
        return options.instances, ""
    if len(legend.classes) < 2 and all(scan.pair.objects == scan.pair.mask for scan in scans):
        return True, ""
    if options.names or len(legend.classes) > 1 or len(values) < 2:
        return False, ""
    fullest = max(scans, key=lambda scan: len(scan.found))
    filled = [scan for scan in scans if scan.found.keys() & values]
    pairs = {scan.pair for scan in (fullest, *filled[:: len(filled) // _LOOKED_AT + 1])}
    counts = [read_labels(pair.mask, pair.mask_page).ids for pair in pairs]
    if are_object_ids(counts):
        return True, " If they are classes, give --no-instances."
    return False, " If they are ids of objects, give --instances." * each_one_region(counts)


def _objects(scan: _Scan, name: str, void: Value | None, options: MaskOptions) -> MaskSample:
    # 255 may be void in a mask of a few objects, and an id in one of hundreds.
    void = scan.void if void is None or options.void is None else scan.found.get(void)
    share = sum(scan.shares[value] for value, own in scan.found.items() if own not in (0, void))
    image, file, _, page, file_page, ids = scan.pair
    classes = frozenset([name] if share > options.min_area else [])
    return MaskSample(
        image,
        classes,
        file,
        {name: None},
        void,
        file_page,
        ids or file,
        negative=not share,
        page=page,
    )


def _classes(
    scan: _Scan, name_of: Mapping[Value, str], void: Value | None, options: MaskOptions
) -> MaskSample:
    own, shares = defaultdict(list), defaultdict[str, float](float)
    for value in scan.found.keys() & name_of.keys():
        own[name_of[value]].append(scan.found[value])
        shares[name_of[value]] += scan.shares[value]
    image, file, _, page, file_page, ids = scan.pair
    classes = frozenset(name for name, share in shares.items() if share > options.min_area)
    ignored = None if void is None else scan.found.get(void)
    return MaskSample(
        image, classes, file, dict(own), ignored, file_page, ids, negative=not own, page=page
    )
