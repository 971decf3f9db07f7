"""Turning --example and the options that mark it into examples."""

from pathlib import Path
from typing import Any

from pgma import Example
from pgma.data import Picture
from pgma.errors import PgmaError

_WRITTEN_AS = {4: "four numbers: write it as 10,20,110,220", 2: "two numbers: write it as 60,120"}


def read_examples(
    images: list[Path],
    bands: tuple[int, ...] | None,
    value: int | str | None,
    instances: bool | None,
    **given: list[Any] | None,
) -> list[Example]:
    """`given` has the values of --mask, --box, --point, --background-point and --background."""
    marks = {f"--{name.replace('_', '-')}": each for name, each in given.items() if each}
    if len(rivals := [x for x in ("--mask", "--box", "--point") if x in marks]) > 1:
        raise PgmaError(
            f"Both {rivals[0]} and {rivals[1]} are given: use one, or give a folder as --examples."
        )
    for option, values in marks.items():
        if option.endswith("point") and len(images) == 1:
            marks[option] = [";".join(values)]
        elif len(values) != len(images):
            raise PgmaError(
                f"{len(images)} --example but {len(values)} {option}: give one for each."
            )

    def example(image: Path, own: dict[str, Any]) -> Example:
        def points(option: str) -> list[list[float]] | None:
            if option not in own:
                return None
            return [_numbers(option, each, 2) for each in own[option].split(";") if each.strip()]

        return Example(
            Picture(image, bands=bands),
            own.get("--mask"),
            _numbers("--box", own["--box"], 4) if "--box" in own else None,
            value=value,
            instances=instances,
            background=own.get("--background"),
            points=points("--point"),
            background_points=points("--background-point"),
        )

    return [example(x, {k: v[index] for k, v in marks.items()}) for index, x in enumerate(images)]


def _numbers(option: str, text: str, count: int) -> list[float]:
    try:
        numbers = [float(part) for part in text.strip("()[] ").replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) != count:
        raise PgmaError(f"{option} {text} is not {_WRITTEN_AS[count]}.")
    return numbers
