"""Servers on 127.0.0.1, for remote storage."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import fsspec


@contextmanager
def web_server(headers=None, pause=0):
    """It serves the current folder, with no ETag and no ranges. It may `pause` before each 10 bytes of a body."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def end_headers(self):
            for header in (headers or {}).items():
                self.send_header(*header)
            super().end_headers()

        def copyfile(self, source, target):
            with suppress(ConnectionError):
                while data := source.read(10 if pause else -1):
                    time.sleep(pause)
                    target.write(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=os.getcwd())) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def mock_s3():
    """moto, with fake keys and an explicit endpoint. It gives a file system with the bucket "bucket"."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    endpoint = f"http://127.0.0.1:{port}"
    env = {"AWS_ACCESS_KEY_ID": "fake", "AWS_SECRET_ACCESS_KEY": "fake", "AWS_EC2_METADATA_DISABLED": "true"}
    env |= {"AWS_ENDPOINT_URL": endpoint, "FSSPEC_S3_ENDPOINT_URL": endpoint, "AWS_DEFAULT_REGION": "us-east-1"}
    line = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with (
        mock.patch.dict(os.environ, env),
        mock.patch.dict(fsspec.config.conf, {"s3": {"endpoint_url": endpoint}}),
        subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            for _ in range(600):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            s3 = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
            s3.mkdir("bucket")
            yield s3
        finally:
            server.kill()
