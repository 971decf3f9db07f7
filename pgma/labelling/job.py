"""The long run: many photos in, nothing lost."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pgma import processes
from pgma.data.pictures import Picture
from pgma.data.records import Record, Records, relative_to
from pgma.errors import PgmaError, unknown_name
from pgma.files import PARTIAL_SUFFIX
from pgma.labelling.folder_files import FolderFiles
from pgma.labelling.image_files import render
from pgma.labelling.naming import name_photos
from pgma.models.encoder import digest
from pgma.predict import Segmenter
from pgma.progress import progress_bar

FORMATS = ("png", "overlay", "coco", "yolo", "labelme")
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Summary:
    """How many photos were `labelled` now and `kept` from an earlier run, and what went wrong."""

    labelled: int
    kept: int
    failures: list[str]


def check_formats(formats: Collection[str]) -> None:
    for name in set(formats) - set(FORMATS):
        raise unknown_name("format", name, FORMATS)


def label_folder(
    segmenter: Segmenter,
    photos: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    formats: Collection[str] = ("png", "overlay"),
    progress: bool = True,
    on_failure: Callable[[str], None] | None = None,
) -> Summary:
    """Segment image files and folders, and write the results to `out`.

    A photo that cannot be read is reported and skipped. Run it again to resume. It replaces only
    files that it wrote itself and that nobody has changed. Processes under torchrun share it.
    """
    check_formats(formats)
    records = Records(Path(out).expanduser())
    if records.out.is_file():
        raise PgmaError(f"{out} is a file: give a folder for the results.")
    names = name_photos([photos] if isinstance(photos, str | os.PathLike) else photos, records)
    for record in records:
        if tuple(record.facts["names"]) != segmenter.names and records.source(record) not in names:
            raise PgmaError(
                f"{out} holds results for other targets ({', '.join(record.facts['names'])}): "
                f"choose another output folder."
            )
    first = processes.join()[0] == 0
    for leftover in records.out.rglob(f".*{PARTIAL_SUFFIX}") if first else ():
        leftover.unlink()
    processes.gather([])  # Every process has named the photos before any writes.

    job = _Job(segmenter, records, formats, on_failure)
    job.label(processes.own_share(list(names.items())), progress and first)
    counts = processes.gather([(job.labelled, job.kept)])
    if first:
        job.write_folder_files()
    return Summary(
        sum(n for n, _ in counts), sum(n for _, n in counts), processes.gather(job.failures)
    )


class _Job:
    def __init__(
        self,
        segmenter: Segmenter,
        records: Records,
        formats: Collection[str],
        on_failure: Callable[[str], None] | None,
    ) -> None:
        self.segmenter, self.records, self.on_failure = segmenter, records, on_failure
        self.formats = sorted(set(formats))
        self.prompt = segmenter.fingerprint()
        self.labelled = self.kept = 0
        self.failures: list[str] = []

    def fail(self, error: Exception) -> None:
        self.failures.append(str(error))
        if self.on_failure:
            self.on_failure(str(error))

    def _made_from(self, picture: Picture) -> str:
        return digest([picture.key, self.prompt, self.formats])

    def label(self, photos: list[tuple[Path, str]], progress: bool) -> None:
        records, names = self.records, {str(path): name for path, name in photos}
        with progress_bar(progress) as bar:
            line = bar.add_task("Segmenting", total=len(photos))

            def skip(_: object, error: Exception) -> None:
                self.fail(error)
                bar.advance(line)

            def unfinished() -> Iterator[Picture]:
                for path, name in photos:
                    try:
                        picture, record = Picture(path), records.get(name)
                    except PgmaError as error:
                        skip(path, error)
                        continue
                    if (
                        record
                        and record.made_from == self._made_from(picture)
                        and records.is_complete(record)
                    ):
                        self.kept += 1
                        bar.advance(line)
                    else:
                        yield picture

            for result in self.segmenter.map(unfinished(), on_error=skip):
                source, name = Path(result.picture.name), names[result.picture.name]
                files, facts = render(result, name, source, records.out, self.formats)
                record = Record(
                    name, relative_to(source, records.out), self._made_from(result.picture), facts
                )
                try:
                    records.write(record, files)
                except PgmaError as error:
                    skip(source, error)
                else:
                    self.labelled += 1
                    bar.advance(line)

    def write_folder_files(self) -> None:
        classes = self.segmenter.names
        done = sorted(each.name for each in self.records if tuple(each.facts["names"]) == classes)
        for file, write in FolderFiles(self.records, done, classes).writers(self.formats).items():
            try:
                with self.records.writing(file) as stream:
                    write(stream)
            except PgmaError as error:
                self.fail(error)
