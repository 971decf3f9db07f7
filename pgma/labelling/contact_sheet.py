"""index.html: every overlay on one page, least certain first."""

import os
from html import escape
from typing import TextIO
from urllib.parse import quote

from pgma.data import drawing
from pgma.data.records import Record
from pgma.labelling.contents import Contents, scored_classes
from pgma.labelling.image_files import overlay_file

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>pgma results</title>
<style>
:root { color-scheme: light dark; font: 16px/1.4 system-ui, sans-serif; }
body { margin: 1.5rem; overflow-wrap: anywhere; }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(280px, 1fr)); gap: 1.5rem; }
figure { margin: 0; content-visibility: auto; contain-intrinsic-size: auto 300px; }
img { display: block; width: 100%; aspect-ratio: 4 / 3; object-fit: contain; background: #8882; }
figcaption { display: flex; flex-wrap: wrap; gap: 0 1rem; margin-top: 0.4rem; }
figcaption strong { flex: 1 1 auto; }
figcaption ul { flex: 100%; margin: 0; padding: 0; list-style: none; }
figcaption i { display: inline-block; width: 0.8em; height: 0.8em; margin-right: 0.4em; }
details { margin-bottom: 1rem; }
nav { display: none; }
body:has(figure:target) { overflow: hidden; }
figure:target {
  position: fixed; inset: 0; z-index: 1; padding: 1rem; background: Canvas;
  display: grid; grid-template-rows: minmax(0, 1fr) auto auto;
}
figure:target img { height: 100%; aspect-ratio: auto; }
figure:target ul { display: flex; flex-wrap: wrap; gap: 0 1.5rem; }
figure:target nav { display: flex; justify-content: center; gap: 2rem; padding-top: 0.5rem; }
nav a:not([href]) { opacity: 0.4; }
</style>
<script type="module">
addEventListener("keydown", (event) => {
  const link = { ArrowLeft: ".previous", ArrowRight: ".next", Escape: ".close" }[event.key];
  if (link && !event.altKey && !event.metaKey) document.querySelector(`:target ${link}`)?.click();
});
</script>
"""


def _caption(record: Record) -> str:
    found = []
    for name, score, area in scored_classes(record):
        if area:
            red, green, blue = drawing.TINTS[record.names.index(name) + 1]
            figures = f"{area:.1%}" if record.corrected else f"{area:.1%}, score {score:.2f}"
            swatch = f'<i style="background: rgb({red} {green} {blue})"></i>'
            count = f"count {record.facts['counts'][name]}, " if record.objects else ""
            found.append(f"<li>{swatch}{escape(name)}: {count}area {figures}</li>")
    verdict = "corrected" if record.corrected else f"certainty {record.facts['certainty']:.2f}"
    listed = "".join(found) or "<li>nothing found</li>"
    return f"<strong>{escape(record.name)}</strong><span>{verdict}</span><ul>{listed}</ul>"


def _figure(record: Record, number: int, count: int) -> str:
    def step(name: str, to: int) -> str:
        address = f' href="#{to}"' if 1 <= to <= count else ""
        return f'<a class="{name.lower()}"{address}>{name}</a>'

    overlay = quote(os.fsencode(overlay_file(record)))
    return (
        f'<figure id="{number}"><a href="#{number}"><img src="{overlay}" alt="" loading="lazy"></a>'
        f"<figcaption>{_caption(record)}</figcaption>"
        f"<nav>{step('Previous', number - 1)}<span>{number} of {count}</span>"
        f'{step("Next", number + 1)}<a class="close" href="#all">Close</a></nav></figure>\n'
    )


def write_contact_sheet(contents: Contents, file: TextIO) -> None:
    order = sorted((record.facts["certainty"], record.name) for record in contents.each())
    file.write(f"{_HEAD}<h1>{len(order)} images, least certain first</h1>\n")
    if skipped := contents.skipped:
        items = "".join(f"<li>{escape(reason)}</li>\n" for reason in skipped)
        file.write(f"<details><summary>{len(skipped)} skipped in the last run</summary>\n")
        file.write(f"<ul>\n{items}</ul></details>\n")
    file.write("<main>\n")
    for number, record in enumerate(contents.each(name for _, name in order), start=1):
        file.write(_figure(record, number, len(order)))
    file.write("</main>\n</html>\n")
