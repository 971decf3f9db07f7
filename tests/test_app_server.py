"""Whom the app's server answers, and what it lets in and out."""

import http.client
import json
import os
from urllib.parse import quote

import pytest
from app_driver import Server
from tiny import save, scene

from pgma.app import routes
from pgma.app.server import folder_token


@pytest.fixture(scope="module")
def server(finder, tmp_path_factory):
    root = tmp_path_factory.mktemp("app")
    save(scene(0)[0], root / "photos" / "a.png")
    server = Server(finder, [root / "photos"], root / "out", 0)
    server.session.worker.wait()
    yield server
    server.stop()


def ask(server, path, method="GET", body=None, **headers):
    """A path that starts with a slash has no token."""
    own = server.address.removeprefix(server.origin)
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(method, path if path.startswith("/") else own + path, body, named)
    answer = connection.getresponse()
    answer.body = answer.read()
    connection.close()
    return answer


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("api/state", {}, 200),
        ("api/state", {"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ("", {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}, 200),
        ("/", {}, 403),
        ("/api/state", {}, 403),
        ("/%C3%A9/api/state", {}, 403),
        ("api/state", {"Host": "rebound.example"}, 403),
        ("api/state", {"Host": "localhost.example"}, 403),
        ("api/state", {"Origin": "http://other.example"}, 403),
        ("api/state", {"Origin": "null"}, 403),
        ("api/state", {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "image"}, 403),
        ("../server.py", {}, 404),
        ("%2e%2e/server.py", {}, 404),
        ("api/photos/a.png/image", {}, 400),
        ("api/downloads/token", {}, 422),
    ],
)
def test_who_is_answered(server, path, headers, status):
    answer = ask(server, path, **headers)
    assert answer.status == status
    assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("../../up.png", "up.png"),
        ("C:\\photos\\a:b.JPG", "a_b.JPG"),
        (".hidden.png", "hidden.png"),
        ("é" * 200 + ".png", "é" * 75 + ".png"),
    ],
    ids=["parent", "windows", "hidden", "long"],
)
def test_an_upload_stays_in_its_folder(server, name, kept):
    for content in (b"one", b"one", b"two"):
        assert ask(server, f"api/uploads?name={quote(name)}", "PUT", content).status == 200
    path = server.session.photos.uploads / kept
    assert [x.read_bytes() for x in sorted(path.parent.glob(f"{path.stem}*"))] == [b"two", b"one"]


def test_a_huge_upload_is_refused(server, monkeypatch):
    monkeypatch.setattr(routes, "MAX_UPLOAD_BYTES", 2)
    answer = ask(server, "api/uploads?name=huge.png", "PUT", b"three")
    assert "give its folder" in json.loads(answer.body)["error"]
    assert not (server.session.photos.uploads / "huge.png").exists()


def test_a_name_that_is_not_unicode_is_listed_and_shown(server):
    save(scene(1)[0], server.session.photos.given[0] / os.fsdecode(b"caf\xe9.png"))
    ask(server, "api/scan", "POST")
    server.session.worker.wait()
    photos = json.loads(ask(server, "api/state").body)["photos"]
    id = next(each["id"] for each in photos if each["name"].startswith("caf"))
    assert ask(server, f"api/photos/{id}/image").status == 200


def test_a_token_that_others_could_read_is_replaced(tmp_path):
    token = folder_token(tmp_path)
    assert folder_token(tmp_path) == token
    (tmp_path / "token").chmod(0o644)
    assert folder_token(tmp_path) != token


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["nowhere"], "does not exist"), (["--out", __file__], "is a file"), ([], "is in use")],
)
def test_the_command_names_what_is_wrong(server, cli, arguments, message):
    status, _, said = cli("app", "--port", server.port, "--no-browser", *arguments)
    assert status == 2
    assert message in said
