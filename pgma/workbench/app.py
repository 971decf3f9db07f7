"""A local web page for trying a model: brush an example, see the results, add the failures."""

import functools
import html
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image

from pgma.data.drawing import overlay, palette_image
from pgma.data.pictures import Picture
from pgma.errors import PgmaError
from pgma.models import Model
from pgma.predict import Example, FeatureCache, Target

MAX_PHOTOS = 200


def _brushed(editor: dict[str, Any] | None) -> np.ndarray | None:
    """What has been painted over the editor's image."""
    layers = [np.asarray(x.convert("RGBA"))[..., 3] > 0 for x in (editor or {}).get("layers") or []]
    painted = np.logical_or.reduce(layers) if layers else None
    return painted if painted is not None and painted.any() else None


class _Page:
    def __init__(self, model: Model, downloads: Path) -> None:
        self.model, self.downloads, self.cache = model, downloads, FeatureCache()

    def add(
        self, editor: dict[str, Any] | None, examples: list[Example], negative: bool = False
    ) -> tuple[Any, ...]:
        # With no upload, the editor gives a transparent canvas.
        if not editor or not editor.get("background") or not editor["background"].getbbox():
            raise PgmaError("There is no image to add: upload one first.")
        picture = Picture(editor["background"])
        mask = np.zeros(picture.size[::-1], bool) if negative else _brushed(editor)
        if mask is None:
            raise PgmaError("Nothing is marked: brush over the target first.")
        examples = [*examples, Example(picture, mask)]
        return examples, [_thumbnail(each) for each in examples], None

    def add_negative(
        self, editor: dict[str, Any] | None, examples: list[Example]
    ) -> tuple[Any, ...]:
        return self.add(editor, examples, negative=True)

    def find(
        self,
        name: str,
        editor: dict[str, Any] | None,
        examples: list[Example],
        photos: list[str] | None,
    ) -> tuple[Any, ...]:
        if not photos or len(photos) > MAX_PHOTOS:
            raise PgmaError(f"Upload 1 to {MAX_PHOTOS} photos; for more, use `pgma segment`.")
        # A mask that is brushed but not yet added is surely meant.
        if _brushed(editor) is not None:
            examples, _, editor = self.add(editor, examples)
        segmenter = self.model.prompt(Target(name.strip() or None, examples), cache=self.cache)
        folder = Path(tempfile.mkdtemp(dir=self.downloads))
        segmenter.save(prompt := folder / "prompt.pgma")
        shown, sources = [], list[str]()
        with zipfile.ZipFile(masks := folder / "masks.zip", "w") as archive:
            for result in segmenter.map(
                photos, on_error=lambda _, error: gr.Warning(_plain(error))
            ):
                source = Path(result.picture.name)
                repeats = sum(
                    Path(each).stem.casefold() == source.stem.casefold() for each in sources
                )
                with archive.open(
                    f"{source.stem}{f'.{repeats + 1}' * bool(repeats)}.png", "w"
                ) as file:
                    palette_image(result.labels).save(file, "PNG")
                shown.append((result.overlay(), f"{source.name}: {result.scores[0]:.2f}"))
                sources.append(str(source))
        cleared = None if editor is None else gr.skip()
        return (
            examples,
            [_thumbnail(x) for x in examples],
            cleared,
            shown,
            sources,
            [str(masks), str(prompt)],
        )


def _thumbnail(example: Example) -> Image.Image:
    assert example.mask is not None
    return overlay(example.picture.preview, example.mask.view(np.uint8), [""])


def _plain(error: Exception) -> str:
    # Gradio shows messages as HTML, and they may quote a file or a name.
    return html.escape(str(error))


def _reporting(action: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(action)
    def run(*arguments: Any) -> Any:
        try:
            return action(*arguments)
        except PgmaError as error:
            raise gr.Error(_plain(error), print_exception=False) from None

    return run


def _to_editor(sources: list[str], chosen: gr.SelectData) -> Any:
    return Picture(sources[chosen.index]).preview


def build_page(model: Model, downloads: Path) -> gr.Blocks:
    """The page. Files for download are written under `downloads`."""
    page = _Page(model, downloads)
    with gr.Blocks(title="pgma", analytics_enabled=False, delete_cache=(3600, 86400)) as blocks:
        examples, sources = gr.State([]), gr.State([])
        with gr.Row():
            with gr.Column():
                name = gr.Textbox(label="1. Name the target, show it, or both", placeholder="dog")
                editor = gr.ImageEditor(
                    label="Brush over the target",
                    type="pil",
                    format="png",
                    sources=["upload", "clipboard"],
                    transforms=[],
                    layers=False,
                    brush=gr.Brush(colors=["#ff0000"], color_mode="fixed"),
                    height=420,
                    elem_id="editor",
                )
                with gr.Row():
                    add = gr.Button("Add example")
                    add_negative = gr.Button("Add as not containing it")
                    clear = gr.Button("Clear examples")
                gallery = gr.Gallery(
                    label="Examples",
                    columns=4,
                    object_fit="contain",
                    fit_columns=False,
                    height=180,
                    interactive=False,
                    elem_id="examples",
                )
            with gr.Column():
                photos = gr.File(
                    label="2. Photos", file_count="multiple", height=150, elem_id="photos"
                )
                find = gr.Button("3. Find", variant="primary")
                results = gr.Gallery(
                    label="Click a failure to brush it as a further example",
                    columns=2,
                    object_fit="contain",
                    fit_columns=False,
                    allow_preview=False,
                    interactive=False,
                    elem_id="results",
                )
                files = gr.File(
                    label="Masks and prompt",
                    file_count="multiple",
                    interactive=False,
                    elem_id="files",
                )
        for button, action in ((add, page.add), (add_negative, page.add_negative)):
            button.click(_reporting(action), [editor, examples], [examples, gallery, editor])
        clear.click(lambda: ([], []), None, [examples, gallery])
        outputs = [examples, gallery, editor, results, sources, files]
        find.click(_reporting(page.find), [name, editor, examples, photos], outputs)
        results.select(_to_editor, sources, editor)
    return blocks


def serve(model: Model, port: int | None = None, browse: bool = True) -> None:
    """Serve the page to this machine alone, until interrupted."""
    with tempfile.TemporaryDirectory() as downloads:
        build_page(model, Path(downloads)).launch(
            server_name="127.0.0.1",
            server_port=port,
            share=False,
            inbrowser=browse,
            max_file_size="500mb",
            # The default theme fetches its font from another site.
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            footer_links=[],
        )
