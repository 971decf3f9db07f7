"""The long run: many photos in, nothing lost."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pgma import processes
from pgma.data.formats.folder import listing
from pgma.data.pictures import Picture
from pgma.data.records import RECORDS_FOLDER, Records
from pgma.errors import PgmaError, unknown_name
from pgma.files import PARTIAL_SUFFIX
from pgma.labelling.finding import find_photos
from pgma.labelling.kept_prompt import KeptPrompt
from pgma.labelling.naming import Photo, name_photos
from pgma.labelling.output_folder import OutputFolder, formats_in
from pgma.labelling.report import Listener, Report, Summary
from pgma.labelling.team import Team
from pgma.objects.measuring import check_pixel_size
from pgma.predict import Result, Segmenter
from pgma.progress import progress_bar

FORMATS: tuple[str, ...] = (
    "png",
    "overlay",
    "coco",
    "yolo",
    "labelme",
    "coco-dataset",
    "voc",
    "label-studio",
)
FORMATS += ("objects", "imagej", "qupath")
PathLike = str | os.PathLike[str]


def check_formats(formats: Collection[str]) -> None:
    for name in set(formats) - set(FORMATS):
        raise unknown_name("format", name, FORMATS)


def label_folder(
    segmenter: Segmenter,
    photos: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    formats: Collection[str] = ("png", "overlay"),
    bands: Sequence[int] | None = None,
    pixel_size: float | None = None,
    progress: bool = True,
    on_failure: Listener = None,
    on_note: Listener = None,
) -> Summary:
    """Segment image files and folders, and write the results to `out`.

    A photo that cannot be read is reported and skipped. Run it again to resume. Formats that `out`
    already has are kept up too, and a result that the user has corrected is carried to all of them.
    `bands` are as for `Picture`, and `pixel_size` puts the sizes of these photos' objects in its
    unit. Processes under torchrun share the work.
    """
    check_formats(formats)
    check_pixel_size(pixel_size)
    formats = {*formats, "objects"} if segmenter.objects or pixel_size else formats
    out = Path(out).expanduser()
    if out.is_file():
        raise PgmaError(f"{out} is a file: give a folder for the results.")
    given = [photos] if isinstance(photos, str | os.PathLike) else photos
    paths = [Path(each).expanduser() for each in given]
    report, team = Report(on_failure, on_note), Team(out / RECORDS_FOLDER)
    folder = OutputFolder(Records(out, report.note), formats, report)

    plan = team.lead(lambda: _plan(folder, paths, segmenter))
    folder.formats |= plan.formats
    if "objects" in folder.formats and not segmenter.objects:
        segmenter = segmenter.with_objects(progress=progress and team.leads)
    team.lead(lambda: KeptPrompt.of(segmenter, folder.records).save(folder.records))
    job = _Job(segmenter, folder, plan, bands, progress and team.leads)
    # What is left is shared anew, since an earlier run may have done all of one process's photos.
    left = team.gather(job.survey(processes.own_share(plan.photos)))
    job.label(processes.own_share(left))
    remarks: dict[str, dict[str, None]] = defaultdict(dict)
    for remark, path in team.gather(job.remarks):
        remarks[remark][str(path)] = None
    for remark, about in remarks.items() if team.leads else ():
        report.note(f"{listing(about)}: {remark}.")
    skipped = team.gather(list(report.failures))
    if pixel_size:
        team.lead(lambda: _set_pixel_size(folder.records, plan.photos, pixel_size))
    team.lead(lambda: folder.finish(plan.classes, skipped))

    counts = sum(team.gather([job.counts]), Counter[str]())
    failures, notes = (team.gather(list(each)) for each in (report.failures, report.notes))
    kept = counts["done"] + counts["corrected"]
    return Summary(
        counts["labelled"], kept, list(dict.fromkeys(failures)), counts["corrected"], notes
    )


def segment_photos(
    segmenter: Segmenter,
    photos: Iterable[Photo],
    open_photo: Callable[[Photo], Picture],
    skip: Callable[[Photo, PgmaError], None],
) -> Iterator[tuple[Photo, Result]]:
    """Each photo with its result. One that cannot be read goes to `skip`."""
    opened = deque[Photo]()

    def pictures() -> Iterator[Picture]:
        for photo in photos:
            try:
                picture = open_photo(photo)
            except PgmaError as error:
                skip(photo, error)
            else:
                opened.append(photo)
                yield picture

    for result in segmenter.map(pictures(), on_error=lambda _, x: skip(opened.popleft(), x)):
        yield opened.popleft(), result


@dataclass(frozen=True)
class _Plan:
    photos: list[Photo]
    classes: tuple[str, ...]
    formats: set[str]


def _plan(folder: OutputFolder, paths: Sequence[Path], segmenter: Segmenter) -> _Plan:
    records = folder.records
    photos = name_photos(find_photos(paths, records.out, folder.report), records)
    for leftover in records.out.rglob(f".*{PARTIAL_SUFFIX}"):
        leftover.unlink()
    folder.formats |= formats_in(records)
    folder.catch_up(photos)
    classes = folder.choose_classes(segmenter.names, photos)
    return _Plan(
        [each for each in photos if each.name not in folder.stuck], classes, folder.formats
    )


def _set_pixel_size(records: Records, photos: Iterable[Photo], pixel_size: float) -> None:
    for record in filter(None, (records.get(photo.name) for photo in photos)):
        record.facts["pixel_size"] = pixel_size
        records.save(record)


class _Job:
    """One process's part. `remarks` pairs what of a file was not used with the file."""

    def __init__(
        self,
        segmenter: Segmenter,
        folder: OutputFolder,
        plan: _Plan,
        bands: Sequence[int] | None,
        progress: bool,
    ) -> None:
        self.segmenter, self.folder, self.plan, self.progress = segmenter, folder, plan, progress
        self.bands = None if bands is None else list(bands)
        self.made_from = segmenter.fingerprint()
        self.counts = Counter[str]()
        self.remarks: list[tuple[str, Path]] = []

    def _open(self, photo: Photo) -> Picture:
        picture = Picture(photo.path, page=photo.page, bands=self.bands)
        self.remarks += [(remark, photo.path) for remark in picture.notes]
        return picture

    def _status(self, photo: Photo) -> str:
        if not (record := self.folder.records.get(photo.name)):
            return "left"
        if record.corrected:
            return "left" if self.segmenter.objects and not record.objects else "corrected"
        try:
            done = (
                (record.made_from, record.bands) == (self.made_from, self.bands)
                and self.folder.writer.is_complete(record)
                and record.photo["key"] == self._open(photo).key
            )
        except PgmaError:
            return "left"  # It is reported in its turn.
        return "done" if done else "left"

    def survey(self, photos: list[Photo]) -> list[Photo]:
        """The photos that are left to label."""
        with progress_bar(self.progress) as bar:
            statuses = [self._status(each) for each in bar.track(photos, description="Checking")]
        self.counts.update(statuses)
        return [photo for photo, status in zip(photos, statuses, strict=True) if status == "left"]

    def label(self, photos: list[Photo]) -> None:
        with progress_bar(self.progress) as bar:
            line = bar.add_task("Segmenting", total=len(photos))

            def skip(_: Photo, error: PgmaError) -> None:
                self.folder.report.fail(error)
                bar.advance(line)

            for photo, result in segment_photos(self.segmenter, photos, self._open, skip):
                outcome = self.folder.write_guess(photo, result, self.plan.classes, self.made_from)
                self.counts[outcome] += 1
                bar.advance(line)
