"""Decoding the next batch of images while the last is segmented."""

import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from pgma.data.images import ImageLike
from pgma.data.pictures import Picture
from pgma.errors import PgmaError

type Source = ImageLike | Picture


def read_ahead(
    images: Iterator[Source], batch_size: int, sides: Collection[int]
) -> Iterator[list[tuple[Source, Picture | PgmaError]]]:
    """Batches of images, each with its picture resized to `sides`, or with why it has none."""

    def decoded(picture: Picture) -> Picture:
        for side in sides:
            picture.pixels(side)
        return picture

    with ThreadPoolExecutor(min(batch_size, os.process_cpu_count() or 1)) as pool:

        def begin() -> list[tuple[Source, Any]]:
            # Arrays are copied as they come, since a video reader may reuse its buffer.
            taken = [(each, _attempt(Picture.of, each)) for each in islice(images, batch_size)]
            return [(each, pool.submit(_attempt, decoded, got)) for each, got in taken]

        batch = begin()
        while batch:
            ready = [(source, future.result()) for source, future in batch]
            batch = begin()
            yield ready


def _attempt(action: Callable[[Any], Picture], source: Any) -> Picture | PgmaError:
    try:
        return source if isinstance(source, PgmaError) else action(source)
    except PgmaError as error:
        return error
