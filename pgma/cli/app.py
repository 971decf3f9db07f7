"""`pgma app`."""

import os
from typing import Annotated

from typer import Option

from pgma.cli import inputs
from pgma.cli import options as o


def app(
    port: Annotated[int | None, Option(help="By default the first free one from 7860.")] = None,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    model: o.ModelName = None,
    device: o.Device = None,
    precision: o.Precision = "auto",
    plugin: o.Plugins = None,
) -> None:
    """Try a model in the browser. The page is served to this machine alone."""
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    page = o.import_extra("pgma.workbench.app", "app")
    o.load_plugins(plugin)
    page.serve(inputs.load_trained(model, device, precision), port, browser)
