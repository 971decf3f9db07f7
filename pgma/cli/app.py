"""`pgma app`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pgma.cli import inputs
from pgma.cli import options as o
from pgma.errors import PgmaError


def app(
    photos: Annotated[
        list[Path] | None, Argument(help="Image files or folders. With none, upload photos.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(help="The folder for the results: results, or pgma-app if no photos are given."),
    ] = None,
    bands: o.Bands = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="By default the first free one from 7860.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    model: o.ModelName = None,
    device: o.Device = None,
    precision: o.Precision = "auto",
    plugin: o.Plugins = None,
) -> None:
    """Label photos in the browser. The page is served to this machine alone."""
    paths = [path.expanduser() for path in photos or []]
    out = (out or Path("results" if paths else "pgma-app")).expanduser()
    for path in paths:
        if not path.exists():
            raise PgmaError(f"{path} does not exist: check the path.")
    if out.is_file():
        raise PgmaError(f"{out} is a file: give a folder for the results.")
    server = o.import_extra("pgma.app.server", "app")
    from pgma.labelling.session import Session

    o.load_plugins(plugin)
    chosen = inputs.parse_bands(bands)
    with server.listen(port) as socket:
        session = Session(inputs.load_trained(model, device, precision), paths, out, chosen)
        server.serve(session, socket, browser, o.say)
