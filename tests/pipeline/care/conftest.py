"""An S3 server on loopback, which can answer conditional writes as other servers do."""

import logging
import threading
from itertools import count

import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from s3fs import S3FileSystem
from werkzeug.serving import make_server

BUCKETS = count()


class S3:
    """Moto behind a lock, which makes its conditional writes atomic."""

    def __init__(self):
        self.moto, self.lock = DomainDispatcherApplication(create_backend_app), threading.Lock()
        self.lost_race = None  # the answer in place of Amazon's 412
        self.next_answers = []  # for the next conditional writes, which then write nothing
        self.ignores = False
        self.downloads = []

    def __call__(self, request, respond):
        if self.ignores:
            request.pop("HTTP_IF_NONE_MATCH", None)
        if request["REQUEST_METHOD"] == "GET":
            self.downloads.append(request["PATH_INFO"])
        if "HTTP_IF_NONE_MATCH" in request and self.next_answers:
            request["wsgi.input"].read(int(request["CONTENT_LENGTH"]))
            return self.error(self.next_answers.pop(), respond)
        head = []
        with self.lock:
            body = list(self.moto(request, lambda *given: head.extend(given)))
        if head[0].startswith("412") and self.lost_race:
            return self.error(self.lost_race, respond)
        respond(*head)
        return body

    def error(self, answer, respond):
        respond(answer, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{answer[4:]}</Code><Message>No.</Message></Error>".encode()]


@pytest.fixture(scope="module")
def s3():
    return S3()


@pytest.fixture(scope="module")
def server(s3):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    listening = make_server("127.0.0.1", 0, s3, threaded=True)
    threading.Thread(target=listening.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            patch.setenv(name, f"http://127.0.0.1:{listening.port}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "made-up")
        S3FileSystem.clear_instance_cache()  # or they would use an earlier module's port
        yield S3FileSystem(use_listings_cache=False)
    listening.shutdown()


@pytest.fixture
def url(server):
    server.mkdir(name := f"bucket{next(BUCKETS)}")
    return f"s3://{name}/team/store"


@pytest.fixture(params=["folder", "s3"])
def elsewhere(request, tmp_path):
    return request.getfixturevalue("url") if request.param == "s3" else tmp_path / "elsewhere"
