"""Local stand-ins for Slack and Discord, which refuse what those services document as too much."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "T0AAA/B0BBB/s3cr3tt0k3n"


def size(text):
    return len(text.encode("utf-16-le")) // 2


def slack_accepts(body):
    limits = {"header": 150, "section": 3000}
    return (
        size(body["text"]) <= 40_000
        and len(body["blocks"]) <= 50
        and all(0 < size(b["text"]["text"]) <= limits[b["type"]] for b in body["blocks"])
        and all(len(block.get("fields", [])) <= 10 for block in body["blocks"])
    )


def discord_accepts(body):
    embeds = body["embeds"]
    return (
        size(body.get("content", "")) <= 2000
        and 0 < len(embeds) <= 10
        and all(size(e["title"]) <= 256 and size(e["description"]) <= 4096 for e in embeds)
        and all(len(embed.get("fields", [])) <= 25 for embed in embeds)
        and sum(size(e["title"] + e["description"]) for e in embeds) <= 6000
    )


ACCEPTS = {"slack": slack_accepts, "discord": discord_accepts, "json": bool}


class Service(ThreadingHTTPServer):
    """``script`` holds (status, headers, body) for the next requests; after those it accepts."""

    def __init__(self, kind="json"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.kind = kind
        self.url = f"http://127.0.0.1:{self.server_port}/services/{SECRET}"
        self.script = []
        self.paths = []
        self.accepted = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])).decode())
        server.paths.append(self.path)
        if server.script:
            status, headers, reply = server.script.pop(0)
        elif self.headers["Content-Type"] == "application/json" and ACCEPTS[server.kind](body):
            server.accepted.append(body)
            status, headers, reply = 200, {}, "ok"
        else:
            status, headers, reply = 400, {}, "invalid_payload"
        self.send_response(status)
        for header in {**headers, "Content-Length": len(reply)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass
