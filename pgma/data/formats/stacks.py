"""Labels on images that have several pages."""

from pathlib import Path

from pgma.data.images import count_pages

FIRST_PAGE_ONLY = "Stacks of which only the first page is labelled"


def pages_in(image: Path) -> int:
    """Only a TIFF is opened, so a large set of photos is not read in order to list it."""
    return count_pages(image) if image.suffix.lower() in (".tif", ".tiff", ".btf", ".tf8") else 1
