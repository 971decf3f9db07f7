"""One image's result in an output folder: its label map, and the files that follow from it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pgma.data.corrections import Edits, shapes_digest, stored_labels
from pgma.data.label_maps import LabelMap, renumber
from pgma.data.object_maps import Ids, carried_over, value_of_each
from pgma.data.pictures import Picture
from pgma.data.provenance import describe_photo
from pgma.data.records import Record, Records, pack_labels, relative_to
from pgma.labelling.geotiff import read_georeference
from pgma.labelling.image_files import SHAPE_FORMATS, ImageFiles
from pgma.labelling.naming import Photo
from pgma.predict import Result


def _set_labels(
    record: Record, labels: NDArray[np.uint8], names: Sequence[str], scores: Mapping[str, float]
) -> None:
    counts = Image.fromarray(labels).histogram()[1 : len(names) + 1]
    record.labels = pack_labels(labels)
    record.facts["areas"] = [count / labels.size for count in counts]
    _forget_shapes(record)
    _name_classes(record, names, scores)


def _set_objects(
    record: Record, labels: NDArray[np.uint8], ids: Ids, scores: Sequence[float] = ()
) -> None:
    """With no scores, the objects are certain."""
    classes = value_of_each(ids, labels)[1:].tolist()
    record.objects, record.facts["object_scores"] = pack_labels(ids), list(scores)
    record.facts["counts"] = dict(Counter(record.names[each - 1] for each in classes if each))
    _forget_shapes(record)


def _forget_shapes(record: Record) -> None:
    for outdated in ("annotations", "polygons", "table"):
        record.facts.pop(outdated, None)


def _content(record: Record) -> object:
    return record.labels, record.objects, record.names


def _name_classes(record: Record, names: Sequence[str], scores: Mapping[str, float]) -> None:
    """A class that was not looked for has no score. What the user says is certain."""
    areas = record.facts["areas"][: len(names)]
    areas += [0.0] * (len(names) - len(areas))
    sure = [float(area > 0) for area in areas]
    listed = sure if record.corrected else [scores.get(name) for name in names]
    record.facts |= {"names": list(names), "areas": areas, "scores": listed}


def used_classes(record: Record) -> tuple[str, ...]:
    """A record's classes, up to the last one that its files have anything to say about."""
    scores = record.facts["scores"]
    used = [i for i, x in enumerate(scores) if (x if record.corrected else x is not None)]
    return record.names[: max(used, default=-1) + 1]


class ResultWriter:
    """Keeps each image's files in step with its labels, in each of `formats`."""

    def __init__(self, records: Records, formats: Collection[str]) -> None:
        self.records, self.formats = records, formats

    def _files(self, record: Record) -> ImageFiles:
        return ImageFiles(record, self.records)

    def is_complete(self, record: Record) -> bool:
        files = self._files(record)
        if files.facts(self.formats).keys() - record.facts.keys():
            return False
        return not any(self.records.lacks(record, file) for file in files.writers(self.formats))

    def _new_record(self, photo: Photo, picture: Picture) -> Record:
        earlier = self.records.get(photo.name)
        return Record(
            photo.name,
            relative_to(photo.path, self.records.out),
            photo.page,
            list(picture.bands) if picture.bands else None,
            describe_photo(picture, photo.path),
            facts={
                "size": picture.size,
                "georeference": read_georeference(photo.path, picture.size),
                "pixel_size": earlier and earlier.facts.get("pixel_size"),
            },
        )

    def guess(self, photo: Photo, result: Result, classes: Sequence[str], made_from: str) -> None:
        """Write what the model found, numbered as the folder's `classes` are."""
        picture = result.picture
        record = self._new_record(photo, picture)
        record.made_from, record.facts["certainty"] = made_from, result.certainty
        labels = result.labels
        if tuple(classes[: len(result.names)]) != result.names:
            labels = renumber(labels, result.names, classes)
        scores = dict(zip(result.names, result.scores.tolist(), strict=True))
        _set_labels(record, labels, classes, scores)
        if result.objects is not None:
            _set_objects(record, labels, result.objects, result.object_scores)
        earlier = self.records.get(photo.name)
        if earlier and _content(earlier) == _content(record):
            record.edited = earlier.edited

        files = ImageFiles(record, self.records, picture)
        record.facts["region_scores"] = {}
        by_region = SHAPE_FORMATS & set(self.formats) and not record.objects
        for name, regions in files.instances.items() if by_region else ():
            probability = result.probability(name)
            record.facts["region_scores"][name] = [
                round(each.mean(probability) * scores[name], 4) for each in regions
            ]
        self._write(files, anew=True)

    def take(self, record: Record, edits: Edits) -> None:
        """Make the user's edits the record's own, and carry a correction to every other file."""
        if not (correction := edits.correction):
            record.edited |= edits.agreeing
            self.records.save(record)
            return
        record.edited = edits.agreeing
        self._correct(self._files(record), correction)

    def accept(self, photo: Photo, picture: Picture, labels: LabelMap) -> None:
        """Write the user's own labels, in place of any result."""
        record, earlier = self._new_record(photo, picture), self.records.get(photo.name)
        if earlier and earlier.photo.get("key") == picture.key:
            record.objects = earlier.objects
        self._correct(ImageFiles(record, self.records, picture), labels)

    def split(self, record: Record, result: Result) -> None:
        """Cut a correction that has no objects as the model cuts its own guess."""
        if (
            result.objects is not None
            and (labels := stored_labels(self.records, record)) is not None
        ):
            record.labels, record.facts["painted"] = pack_labels(labels), True
            _set_objects(record, labels, carried_over(result.objects, labels))
            self._write(ImageFiles(record, self.records, result.picture), anew=True)

    def _correct(self, files: ImageFiles, correction: LabelMap) -> None:
        record = files.record
        record.corrected = True
        record.facts |= {"certainty": 1.0, "region_scores": {}, "boxes": correction.boxes}
        _set_labels(record, correction.labels, correction.names, {})
        ids, record.facts["painted"] = correction.objects, correction.objects is None
        if ids is None and (earlier := record.ids) is not None:
            ids = carried_over(earlier, correction.labels)
        if ids is not None:
            _set_objects(record, correction.labels, ids)
        self._write(files, anew=True)

    def move(self, record: Record, photo: Photo) -> None:
        """Point a result at its photo's new path."""
        record.source = relative_to(photo.path, self.records.out)
        self._write(self._files(record), anew=True)

    def settle(self, record: Record, classes: Sequence[str]) -> None:
        """Number a result as the folder's `classes` are, and write whichever files it lacks."""
        names, used = record.names, used_classes(record)
        scores = dict(zip(names, record.facts["scores"], strict=True))
        renumbered = tuple(classes[: len(used)]) != used
        if not renumbered and self.is_complete(record) and not record.replaced:
            if names != tuple(classes):
                _name_classes(record, classes, scores)
                self.records.save(record)
            return
        if (labels := stored_labels(self.records, record)) is None:
            return
        if renumbered:
            _set_labels(record, renumber(labels, names, classes), classes, scores)
            # LabelMe names its classes and ids have none, where the others number them.
            alike = (record.label_files["labelme"], record.label_files["objects"])
            record.edited = {file: x for file, x in record.edited.items() if file in alike}
        else:
            record.labels = record.labels or pack_labels(labels)
            _name_classes(record, classes, scores)
        self._write(self._files(record), anew=renumbered)

    def _write(self, files: ImageFiles, anew: bool) -> None:
        record, writers = files.record, files.writers(self.formats)
        lacking = {file for file in writers if self.records.lacks(record, file)}
        made = {file: make() for file, make in writers.items() if anew or file in lacking}
        contents = {file: content for file, content in made.items() if content is not None}
        record.files = {x: record.files[x] for x in writers if x not in lacking}
        for format in ("labelme", "yolo"):
            if (file := record.label_files[format]) in contents:
                record.shapes[file] = shapes_digest(format, contents[file])
        for fact, make in files.facts(self.formats).items():
            if fact not in record.facts:
                record.facts[fact] = make()
        self.records.write(record, contents)
