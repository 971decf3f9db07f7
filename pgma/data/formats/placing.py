"""Putting drawings on their images."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from pgma.data.formats.combine import Part
from pgma.data.formats.drawings import Drawing, Export
from pgma.data.formats.folder import LabelFolder, parsing
from pgma.data.formats.locate import ImageFinder
from pgma.data.formats.shapes import ShapeSample
from pgma.data.formats.stacks import FIRST_PAGE_ONLY, pages_in
from pgma.data.images import UNREADABLE_SUFFIXES
from pgma.data.labelled import LabelledSet, Sample


def place(folder: LabelFolder, exports: Sequence[Export]) -> list[Part]:
    """A set for each export. What has no image, or marks nothing, goes in the folder's notes."""
    finder = ImageFinder(folder)
    images = iter(finder.find([drawing for export in exports for drawing in export.drawings]))
    parts = []
    for export in exports:
        files: dict[Sample, Path] = {}
        for drawing, image in zip(
            export.drawings, islice(images, len(export.drawings)), strict=True
        ):
            folder.used.add(drawing.file)
            if image is not None and image.suffix.lower() in UNREADABLE_SUFFIXES:
                folder.remark("Images of a kind that pgma does not read", image)
            elif image is not None:
                with parsing(drawing.file):
                    files[_sample(folder, drawing, image)] = drawing.file
            elif drawing.shapes or drawing.negative:
                folder.remark("Labelled images that were not found", finder.missing(drawing))
        folder.remark("Labels that are left out", *export.skipped)
        used = sorted({name for sample in files for name in sample.classes})
        data = LabelledSet(
            export.path.resolve().name,
            tuple(files),
            tuple(dict.fromkeys([*export.classes, *used])),
            texts=dict.fromkeys(export.unnamed),
            notes=(f"{export.path}: {export.tool} labels for {len(files)} images.",),
        )
        parts.append(Part(data, export.tool, files))
    return parts


def _sample(folder: LabelFolder, drawing: Drawing, image: Path) -> ShapeSample:
    sample = ShapeSample.of(image, drawing.shapes, drawing.size, drawing.negative, drawing.page)
    if len(sample.shapes) < len(drawing.shapes):
        where = f"{image.name} in {folder.shown(drawing.file)}"
        flaws = filter(None, (shape.flaw(drawing.size) for shape in drawing.shapes))
        folder.remark("Labels that are left out", *(f"{flaw} ({where})" for flaw in flaws))
    boxed = {shape.label for shape in sample.shapes if shape.kind == "box"} & sample.classes
    if any(shape.label in boxed and shape.kind != "box" for shape in sample.shapes):
        folder.remark("Images with boxes among a class's outlines; a box is no mask", image)
    if sample.classes and not drawing.any_suffix and pages_in(image) > 1:
        folder.remark(FIRST_PAGE_ONLY, image)
    return sample
