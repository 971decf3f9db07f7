"""The long run: many photos in, nothing lost."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pgma import processes
from pgma.data.formats.folder import listing
from pgma.data.pictures import Picture
from pgma.data.records import RECORDS_FOLDER
from pgma.errors import PgmaError, unknown_name
from pgma.files import PARTIAL_SUFFIX
from pgma.labelling.finding import find_photos
from pgma.labelling.naming import Photo, name_photos
from pgma.labelling.output_folder import OutputFolder, formats_in
from pgma.labelling.report import Listener, Report, Summary
from pgma.labelling.team import Team
from pgma.predict import Result, Segmenter
from pgma.progress import progress_bar

FORMATS = ("png", "overlay", "coco", "yolo", "labelme", "coco-dataset", "voc", "label-studio")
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
    progress: bool = True,
    on_failure: Listener = None,
    on_note: Listener = None,
) -> Summary:
    """Segment image files and folders, and write the results to `out`.

    A photo that cannot be read is reported and skipped. Run it again to resume. Formats that `out`
    already has are kept up too, and a result that the user has corrected is carried to all of them.
    `bands` are as for `Picture`. Processes under torchrun share the work.
    """
    check_formats(formats)
    out = Path(out).expanduser()
    if out.is_file():
        raise PgmaError(f"{out} is a file: give a folder for the results.")
    given = [photos] if isinstance(photos, str | os.PathLike) else photos
    paths = [Path(each).expanduser() for each in given]
    report, team = Report(on_failure, on_note), Team(out / RECORDS_FOLDER)
    folder = OutputFolder(out, formats, report)

    plan = team.lead(lambda: _plan(folder, paths, segmenter.names))
    folder.formats |= plan.formats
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
    team.lead(lambda: folder.finish(plan.classes, skipped))

    counts = sum(team.gather([job.counts]), Counter[str]())
    failures, notes = (team.gather(list(each)) for each in (report.failures, report.notes))
    kept = counts["done"] + counts["corrected"]
    return Summary(
        counts["labelled"], kept, list(dict.fromkeys(failures)), counts["corrected"], notes
    )


@dataclass(frozen=True)
class _Plan:
    photos: list[Photo]
    classes: tuple[str, ...]
    formats: set[str]


def _plan(folder: OutputFolder, paths: Sequence[Path], targets: Sequence[str]) -> _Plan:
    records = folder.records
    photos = name_photos(find_photos(paths, records.out, folder.report), records)
    for leftover in records.out.rglob(f".*{PARTIAL_SUFFIX}"):
        leftover.unlink()
    folder.formats |= formats_in(records)
    folder.catch_up(photos)
    classes = folder.choose_classes(targets, photos)
    return _Plan(
        [each for each in photos if each.name not in folder.stuck], classes, folder.formats
    )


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
            return "corrected"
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
        opened = deque[Photo]()
        with progress_bar(self.progress) as bar:
            line = bar.add_task("Segmenting", total=len(photos))

            def skip(_: object, error: Exception) -> None:
                opened.popleft()
                self.folder.report.fail(error)
                bar.advance(line)

            def pictures() -> Iterator[Picture]:
                for photo in photos:
                    try:
                        picture = self._open(photo)
                    except PgmaError as error:
                        self.folder.report.fail(error)
                        bar.advance(line)
                    else:
                        opened.append(photo)
                        yield picture

            for result in self.segmenter.map(pictures(), on_error=skip):
                self._write(opened.popleft(), result)
                bar.advance(line)

    def _write(self, photo: Photo, result: Result) -> None:
        # The user may be correcting results while this runs.
        record = self.folder.records.get(photo.name)
        if record and not self.folder.take_edits(record):
            return
        if record and record.corrected:
            self.counts["corrected"] += 1
            return
        with self.folder.reporting():
            self.folder.writer.guess(photo, result, self.plan.classes, self.made_from)
            self.counts["labelled"] += 1
