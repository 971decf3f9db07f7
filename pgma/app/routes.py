"""What the page may ask of a session. Photos go by id, so no request names a path to read."""

import json
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, Response

from pgma.app import pictures
from pgma.app.state import describe, describe_jobs, describe_photos
from pgma.data.corrections import stored_labels
from pgma.data.label_maps import renumber
from pgma.errors import PgmaError
from pgma.files import digest
from pgma.labelling.marks import rings_of
from pgma.labelling.session import Session
from pgma.predict import Example
from pgma.predict.clicks import encode_for_clicks

MAX_UPLOAD_BYTES = 4 * 2**30
ARCHIVE, PROMPT = "results.zip", "prompt.pgma"

Name = Annotated[str, Body(embed=True)]
Points = Annotated[list[tuple[float, float]], Body()]


def json_response(content: Any, status: int = 200) -> Response:
    # In ASCII, since a file's name need not be valid Unicode.
    return Response(json.dumps(content), status, media_type="application/json")


def routes(session: Session, scratch: Path) -> APIRouter:
    router = APIRouter()
    for add in (_photo_routes, _target_routes, _job_routes):
        add(router, session)
    _file_routes(router, session, scratch)

    @router.get("/state")
    def state(known: str = "") -> Response:
        """The photos are left out if they are as the page knows them."""
        described, photos = describe(session), describe_photos(session)
        described["version"] = version = digest(photos)
        return json_response(described if version == known else described | {"photos": photos})

    router.delete("/messages")(session.dismiss_messages)
    return router


def _photo_routes(router: APIRouter, session: Session) -> None:
    @router.get("/photos/{id}/marks")
    def marks(id: str) -> Response:
        marks, names = session.marks(id), session.targets.names
        labels = marks.starting_labels(names)
        ids = marks.starting_objects() if marks.objects else None
        mask = pictures.mask_address(labels, ids) if labels.any() else None
        draft = id in session.drafts.ids
        return json_response({"marks": asdict(marks), "mask": mask, "draft": draft})

    @router.get("/photos/{id}/image")
    def image(id: str, full: bool = False) -> Response:
        with session.photos.reading(id) as picture:
            return Response(pictures.photo_jpeg(picture, full), media_type="image/jpeg")

    @router.get("/photos/{id}/thumbnail")
    def thumbnail(id: str) -> Response:
        labels, record = None, session.records.get(session.photos.get(id).name)
        if record and (own := stored_labels(session.records, record)) is not None:
            step = max(min(record.size) // pictures.THUMBNAIL_SIDE, 1)
            labels = renumber(own[::step, ::step], record.names, session.targets.names)
        with session.photos.reading(id) as picture:
            return Response(pictures.thumbnail_jpeg(picture, labels), media_type="image/jpeg")

    @router.post("/photos/{id}/encoding")
    def prepare_for_clicks(id: str) -> None:
        encode_for_clicks(session.photos.open(session.photos.get(id)))

    @router.post("/photos/{id}/outline")
    def outline(id: str, points: Points, background_points: Points) -> Response:
        picture = session.photos.open(session.photos.get(id))
        clicked = Example(picture, points=points, background_points=background_points).mask
        return json_response([] if clicked is None else rings_of(clicked))

    @router.delete("/photos/{id}/example")
    def withdraw(id: str) -> Response:
        return json_response(asdict(session.withdraw(id)))

    router.put("/photos/{id}/example")(session.accept)
    router.put("/photos/{id}/draft")(session.keep_draft)
    router.delete("/photos/{id}/draft")(session.discard_draft)


def _target_routes(router: APIRouter, session: Session) -> None:
    @router.post("/targets/add")
    def add(name: Name) -> str:
        return session.targets.add(name)

    @router.post("/targets/remove")
    def remove(name: Name) -> None:
        session.remove_target(name)

    @router.post("/targets/use-name")
    def use_name(name: Name, used: Annotated[bool, Body()]) -> None:
        session.targets.use_name(name, used)

    @router.post("/targets/forget")
    def forget(name: Name) -> None:
        session.targets.forget_outside_examples(name)


def _job_routes(router: APIRouter, session: Session) -> None:
    @router.get("/jobs")
    def jobs() -> Response:
        return json_response(describe_jobs(session.worker))

    router.post("/scan")(session.scan)
    router.post("/find")(session.find)
    router.post("/objects")(session.count_objects)
    router.post("/stop")(session.stop)


def _file_routes(router: APIRouter, session: Session, scratch: Path) -> None:
    @router.put("/uploads")
    async def upload(name: str, request: Request) -> None:
        path = session.photos.upload_path(name)
        async with _received(request, name, scratch) as file:
            await run_in_threadpool(session.photos.add_upload, file, path)

    @router.put("/prompt")
    async def load_prompt(name: str, request: Request) -> None:
        async with _received(request, name, scratch) as file:
            session.load_prompt(file.rename(file.with_suffix(".pgma")), name)

    @router.post("/prompt")
    def save_prompt() -> None:
        session.save_prompt(scratch / PROMPT)

    @router.post("/export")
    def export(formats: Annotated[list[str], Body()], download: Annotated[bool, Body()]) -> None:
        session.export(formats, scratch / ARCHIVE if download else None)

    @router.get("/downloads/{name}")
    def download(name: Literal["results.zip", "prompt.pgma"]) -> Response:
        if not (scratch / name).exists():
            raise PgmaError(f"{name} is not ready: ask for it again.")
        return FileResponse(scratch / name, filename=name)


@asynccontextmanager
async def _received(request: Request, name: str, scratch: Path) -> AsyncIterator[Path]:
    """A request's body as a file, which is removed unless it is moved."""
    path = scratch / uuid.uuid4().hex
    try:
        with path.open("wb") as file:
            stated = int(request.headers.get("content-length", 0))
            async for chunk in request.stream():
                if max(stated, file.tell()) > MAX_UPLOAD_BYTES:
                    raise PgmaError(f"{name} is over 4 GB: give its folder to `pgma app` instead.")
                file.write(chunk)
        yield path
    finally:
        path.unlink(missing_ok=True)
