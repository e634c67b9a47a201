"""gcp-storage-emulator on loopback, plus what it ignores: preconditions, content encodings, and faults on request."""

import functools
import http.server
import json
import threading
import urllib.parse

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import buckets, objects
from gcp_storage_emulator.storage import Storage


class Emulator:
    bucket = "test-bucket"
    failing = None  # A function of a request's path that says whether to answer 503.

    forbidden = None  # The same, for 403.

    def __enter__(self):
        self.requests = []
        self.storage = Storage(use_memory_fs=True)
        buckets.create_bucket(self.bucket, self.storage)
        self._server = _Server(("127.0.0.1", 0), functools.partial(_Handler, self))
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        self._routes = [methods for _, methods in server.HANDLERS if methods.get("POST") is objects.insert]
        for methods in self._routes:
            methods["POST"] = _insert_if_generation_matches
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        for methods in self._routes:
            methods["POST"] = objects.insert


class _Server(http.server.HTTPServer):
    request_queue_size = 128


class _Handler(server.RequestHandler):
    def __init__(self, emulator, *arguments):
        self.emulator = emulator
        super().__init__(emulator.storage, *arguments)

    def do_GET(self):
        emulator, url = self.emulator, urllib.parse.urlsplit(self.path)
        emulator.requests.append(path := urllib.parse.unquote(self.path))
        name = urllib.parse.unquote(url.path.partition("/o/")[2])
        stored = emulator.storage.objects.get(emulator.bucket, {}).get(name, {}) if "alt=media" in url.query else {}
        wanted = urllib.parse.parse_qs(url.query).get("ifGenerationMatch")
        self.is_gzip = stored.get("contentEncoding") == "gzip"
        if emulator.failing and emulator.failing(path):
            self.send_error(503)
        elif stored and emulator.forbidden and emulator.forbidden(path):
            self.send_error(403)
        elif stored and wanted and int(wanted[0]) != int(stored["generation"]):
            self.send_error(412)
        else:
            super().do_GET()

    def end_headers(self):
        if getattr(self, "is_gzip", False):
            self.send_header("Content-Encoding", "gzip")
        super().end_headers()


def _insert_if_generation_matches(request, response, storage):
    if wanted := request.query.get("ifGenerationMatch"):
        try:
            generation = storage.get_file_obj(request.params["bucket_name"], request.data["meta"]["name"])["generation"]
        except NotFound:
            generation = 0
        if int(generation) != int(wanted[0]):
            response.status = http.HTTPStatus.PRECONDITION_FAILED
            response.write(json.dumps({"error": {"code": 412, "message": "conditionNotMet"}}))
            return
    objects.insert(request, response, storage)
