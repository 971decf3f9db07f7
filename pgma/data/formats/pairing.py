"""Which files are masks, and which image each belongs to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pgma.data.formats.folder import IMAGE_FOLDERS, LabelFolder
from pgma.data.formats.locate import comparable
from pgma.data.formats.stacks import FIRST_PAGE_ONLY, pages_in
from pgma.data.images import IMAGE_SUFFIXES
from pgma.errors import PgmaError

VOC_MASKS = ("segmentationclass", "segmentationclassaug")
OBJECT_FOLDERS = ("objects", "segmentationobject")
# With no folder of images, these may well hold the images themselves.
_VAGUE_FOLDERS = ("annotations", "labels", *OBJECT_FOLDERS)
MASK_FOLDERS = ("masks", *VOC_MASKS, "mask", *_VAGUE_FOLDERS)
_ROLE_WORD = re.compile(r"[-_. ]?(image|img|mask|annotation|label|seg|segmentation|gt)s?$")
# As `pgma segment` names a stack's later pages.
_PAGE_ENDING = re.compile(r"(.*)-page(\d+)")
_MASK_ENDING = re.compile(r"[-_. ]masks?$", re.IGNORECASE)


class Pair(NamedTuple):
    """An image and its mask, or one page of each. `home` is the folder that the set is in.

    `objects` is a file with an id for each object, which may be the mask itself.
    """

    image: Path
    mask: Path
    home: Path
    page: int
    mask_page: int
    objects: Path | None = None


def find_pairs(folder: LabelFolder) -> list[Pair]:
    """Masks in a folder beside or among their images, and then those named as in `a_mask.png`."""
    pictures = folder.with_suffix(IMAGE_SUFFIXES)
    below: dict[Path, list[Path]] = defaultdict(list)
    directly = defaultdict(list)
    for file in pictures:
        directly[file.parent].append(file)
    for parent, files in directly.items():
        for place in (parent, *parent.parents)[: len(parent.relative_to(folder.root).parts)]:
            below[place] += files
    children: dict[Path, dict[str, Path]] = defaultdict(dict)
    for place in sorted(below):
        children[place.parent][place.name.lower()] = place

    pairs = []
    for home, named in sorted(children.items()):
        images = next((named[name] for name in IMAGE_FOLDERS if name in named), None)
        masks = next((named[name] for name in MASK_FOLDERS if name in named), None)
        if masks and folder.masks.isdisjoint(below[masks]):
            photos = below[images] if images else directly.get(home, [])
            found = _pair(sorted(photos), images or home, sorted(below[masks]), masks)
            if not found and masks.name.lower() in _VAGUE_FOLDERS:
                continue
            own = _keep(folder, found, below[masks], home)
            if ids := next((named[name] for name in OBJECT_FOLDERS if name in named), None):
                numbered = _pair(sorted(photos), images or home, sorted(below[ids]), ids)
                id_files = {
                    (x.image, x.page): x.mask for x in _keep(folder, numbered, below[ids], home)
                }
                own = [pair._replace(objects=id_files.get((pair.image, pair.page))) for pair in own]
            pairs += own
    paired = {pair.image for pair in pairs} | folder.masks
    for home, files in directly.items():
        masks_here = [x for x in files if _MASK_ENDING.search(x.stem) and x not in paired]
        photos = [x for x in files if not _MASK_ENDING.search(x.stem) and x not in folder.masks]
        # A photo may be called face_mask.jpg.
        if found := _pair(photos, home, [x for x in masks_here if not _is_photo(x)], home):
            pairs += _keep(folder, found, masks_here, home)
    return pairs


def _is_photo(file: Path) -> bool:
    return file.suffix.lower() in (".jpg", ".jpeg")


def _pair(
    photos: Sequence[Path], images: Path, masks: Sequence[Path], mask_folder: Path
) -> list[tuple[Path, Path, int | None]]:
    """Each mask's image and any page, by path within its folder. `a_image` goes with `a_mask`."""

    def keys(path: Path, folder: Path) -> tuple[str, str]:
        stem = comparable(path.relative_to(folder).with_suffix("").as_posix())
        return stem, _ROLE_WORD.sub("", stem)

    by_stem, by_core = defaultdict(list), defaultdict(list)
    for path in photos if masks else ():
        stem, core = keys(path, images)
        by_stem[stem].append(path)
        by_stem[stem + path.suffix.lower()].append(path)
        by_core[core].append(path)
    pairs = []
    for mask in masks:
        stem, core = keys(mask, mask_folder)
        found = by_stem.get(stem) or by_stem.get(core) or by_core.get(core, [])
        page = None
        if not found and (match := _PAGE_ENDING.fullmatch(core)):
            page = int(match[2]) - 1
            found = [x for x in by_stem.get(match[1], []) if 0 <= page < pages_in(x)]
        if len(found) > 1:
            raise PgmaError(
                f"{mask} could belong to {found[0].name} or {found[1].name}: rename it, as in "
                f"{found[0].name}{mask.suffix}."
            )
        pairs += [(image, mask, page) for image in found]
    return pairs


def _keep(
    folder: LabelFolder,
    found: Sequence[tuple[Path, Path, int | None]],
    masks: Sequence[Path],
    home: Path,
) -> list[Pair]:
    """A pair for each labelled page. Masks that have no image are named."""
    folder.masks.update(masks)
    folder.set_aside("Masks that have no image", *sorted({*masks} - {mask for _, mask, _ in found}))
    pairs = []
    by_page = {image for image, _, page in found if page is not None}
    for image, mask, page in found:
        pages, labelled = pages_in(image) if page is None else 1, pages_in(mask)
        if labelled not in (1, pages):
            raise PgmaError(
                f"{mask} has {labelled} pages, but {image} has {pages}: give a page of mask for "
                f"each page of the image."
            )
        if labelled < pages and image not in by_page:
            folder.remark(FIRST_PAGE_ONLY, image)
        pairs += [Pair(image, mask, home, page or each, each) for each in range(labelled)]
    return pairs
