"""Small HTTP servers on loopback: a proxy that spoils requests, and mocks."""

import http.client
import socket
import struct
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: tuple = ()
    cut: bool = False  # The connection ends halfway through the body.


def error(status, code, more=""):
    return Answer(status, f'<?xml version="1.0"?>\n<Error><Code>{code}</Code>{more}</Error>'.encode())


class Server(ThreadingHTTPServer):
    """`answer(request)` returns an Answer, or None to reset the connection."""

    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.url, self.closing = answer, f"http://127.0.0.1:{self.server_port}", threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # Clients are killed, and hang up.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @property
    def kind(self):
        """What an S3 request is for."""
        if "uploadId=" in self.path:
            return {"GET": "list", "PUT": "part", "POST": "complete", "DELETE": "abort"}[self.command]
        if "uploads=" in self.path:
            return "begin" if self.command == "POST" else "list"
        return "list" if "list-type=" in self.path else self.command.lower()

    def forward(self, port):
        """The Host header stays, since it is signed."""
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        try:
            connection.request(self.command, self.path, self.body, dict(self.headers))
            response = connection.getresponse()
            return Answer(response.status, response.read(), tuple(response.getheaders()))
        finally:
            connection.close()

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        answer = self.server.answer(self)
        self.close_connection = answer is None or answer.cut
        if answer is None:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return
        self.send_response_only(answer.status)
        for name, value in answer.headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(answer.body))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body[: len(answer.body) // 2] if answer.cut else answer.body)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = do_CONNECT = serve

    def log_message(self, *_):
        pass
