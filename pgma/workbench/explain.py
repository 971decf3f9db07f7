"""Drawing one episode: the examples, each prior, each channel, and the result."""

import io
import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from pgma.data.drawing import encode_image
from pgma.data.images import ImageLike
from pgma.data.pictures import Picture
from pgma.errors import unknown_name
from pgma.models.plan import behind
from pgma.predict import Result, Segmenter
from pgma.predict.completion import complete
from pgma.predict.encoder import Encoder
from pgma.predict.prompting import predicting, to_prompt
from pgma.priors import Prior

COLUMNS, EXAMPLES_SHOWN = 6, 3


@dataclass(frozen=True)
class Explanation:
    """`priors` and `channels` are by name: (width, h, w), with an axis of examples before that
    for a prior on the examples."""

    examples: list[tuple[Picture, Tensor]]
    priors: dict[str, Tensor]
    channels: dict[str, Tensor]
    result: Result

    def _panels(self) -> Iterator[tuple[str, Image.Image, Tensor | None]]:
        query, shown = self.result.picture.preview, self.examples[:EXAMPLES_SHOWN]
        for number, (picture, marks) in enumerate(shown, start=1):
            yield f"example {number}", picture.preview, marks
        for kind, named in (("prior", self.priors), ("channel", self.channels)):
            for name, maps in named.items():
                under = [picture.preview for picture, _ in shown] if maps.ndim == 4 else [query]
                for image, own in zip(under, maps if maps.ndim == 4 else [maps], strict=False):
                    if own.shape[1:] == (1, 1):
                        values = " ".join(f"{each:.2f}" for each in own.flatten().tolist())
                        yield f"{kind}: {name} = {values}", image, None
                        continue
                    for index, each in enumerate(own):
                        yield f"{kind}: {name}" + f" [{index}]" * (len(own) > 1), image, each
        yield "result", self.result.overlay(), None

    def draw(self) -> Image.Image:
        """All of it as one picture."""
        from matplotlib.figure import Figure

        panels = list(self._panels())
        rows = math.ceil(len(panels) / COLUMNS)
        figure = Figure(figsize=(2.6 * COLUMNS, 2.6 * rows))
        figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.2 / rows, wspace=0.05, hspace=0.32)
        for place, (title, image, heat) in enumerate(panels, start=1):
            axes = figure.add_subplot(rows, COLUMNS, place)
            small = image.copy()
            small.thumbnail((320, 320))
            box = (0, small.width, small.height, 0)
            axes.imshow(small, extent=box)
            if heat is not None:
                axes.imshow(heat, extent=box, vmin=0, vmax=1, cmap="inferno", alpha=0.75)
            axes.set_title(textwrap.fill(title, 40), fontsize=8, parse_math=False)
            axes.set_axis_off()
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        return Image.open(buffer)

    def _repr_png_(self) -> bytes:
        return encode_image(self.draw())


def explain(
    segmenter: Segmenter, image: ImageLike | Picture, target: str | None = None
) -> Explanation:
    """What the model computes for one target, by default the first, on the whole of an image."""
    if target is not None and target not in segmenter.names:
        raise unknown_name("target", target, segmenter.names)
    index = segmenter.names.index(target) if target else 0
    model, plan, picture = segmenter.model, segmenter.encodings[index].plan, Picture.of(image)
    encoder, task = Encoder(model), model.task_for(segmenter.task)
    prompt = to_prompt(complete(encoder, segmenter.targets[index], task), task)
    with predicting(model):
        values = {
            **encoder.prompt_inputs(plan, [prompt]),
            **encoder.query_inputs([plan], [picture]),
        }
        computed = zip(model.channels, model.compute(plan.channels, values), strict=True)
    channels = {each.name: maps[0].float().cpu() for each, maps in computed if maps is not None}
    # A prior that is a channel as it stands is drawn once, as that.
    priors = {
        model.graph.parts.titles[node.function]: values[node][0].float().cpu()
        for node in behind(filter(None, plan.channels))
        if isinstance(node.function, Prior) and node not in plan.channels
    }
    examples = [(shot.picture, shot.marks) for shot in prompt.shots]
    return Explanation(examples, priors, channels, segmenter(picture))
