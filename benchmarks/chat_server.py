"""A chat completions server on loopback that follows a script, for the real ``openai`` client."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from typing import Any, Literal

from loopfuse.agent import Endpoint

KEY = "not-a-real-key"


@dataclass
class Say:
    """A streamed reply."""

    text: str | Iterable[str] = ""
    calls: Sequence[tuple[str, Any]] = ()
    """Names and arguments. Arguments that are text are sent as they are."""
    finish: str | None = None
    usage: tuple[int, int] | Literal["by length"] | None = "by length"
    then: Literal["end", "hang", "drop"] = "end"
    """What happens after the text: the rest, silence, or a closed connection."""
    new_ids: bool = False
    """Otherwise the calls have the same ids in every reply, as some servers give."""


@dataclass
class Raw:
    """Any other response. A list is sent as events."""

    status: int
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)


Script = Callable[[dict[str, Any]], Say | Raw | str]


class ChatServer(ThreadingHTTPServer):
    """``script`` answers a request's body, or lists the responses, of which the last repeats."""

    def __init__(self, script: Script | Sequence[Say | Raw | str]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests: list[dict[str, Any]] = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.closing = threading.Event()
        self._script = script

    def endpoint(self, **settings: Any) -> Endpoint:
        return Endpoint(self.url, KEY, **{"backoff": 0, **settings})

    def respond(self, request: dict[str, Any]) -> Say | Raw:
        self.requests.append(request)
        if not is_paired(request["messages"]):
            return Raw(400, {"error": {"message": "Each tool call needs its result after it."}})
        if ("tool", "user") in pairwise(message["role"] for message in request["messages"]):
            return Raw(400, {"error": {"message": "Unexpected role 'user' after role 'tool'"}})
        if callable(self._script):
            response = self._script(request)
        else:
            response = self._script[min(len(self.requests), len(self._script)) - 1]
        return Say(response) if isinstance(response, str) else response

    def __enter__(self) -> "ChatServer":
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()


def is_paired(messages: list[dict[str, Any]]) -> bool:
    """Whether every call is followed by its result, as providers demand."""
    waiting: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return False
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return False
        else:
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
    return not waiting


class _Handler(BaseHTTPRequestHandler):
    server: ChatServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # The client hangs up on a chant.
            super().handle()

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.server.respond(request)
        if isinstance(response, Say):
            self._stream(_chunks(response, request), response.then)
        elif isinstance(response.body, list):
            self._stream(response.body, "end")
        else:
            body = json.dumps(response.body).encode()
            self._start(response.status, {"Content-Length": str(len(body)), **response.headers})
            self.wfile.write(body)

    def _start(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def _stream(self, events: Iterable[Any], then: str) -> None:
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            self._send(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n")
        if then == "hang":
            self.server.closing.wait()
        if then == "end":
            self._send("data: [DONE]\n\n")
            self._send("")
        self.close_connection = then != "end"

    def _send(self, text: str) -> None:
        self.wfile.write(b"%x\r\n%b\r\n" % (len(text.encode()), text.encode()))

    def log_message(self, *_: object) -> None:
        pass


def _chunks(say: Say, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    head = {"id": "reply", "object": "chat.completion.chunk", "model": request["model"]}

    def chunk(finish: str | None = None, **delta: Any) -> dict[str, Any]:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    written = 0
    yield chunk(role="assistant", content="")
    for piece in _pieces(say.text) if isinstance(say.text, str) else say.text:
        written += len(piece)
        yield chunk(content=piece)
    if say.then != "end":
        return
    for index, (name, arguments) in enumerate(say.calls):
        call_id = f"call_{len(request['messages']) * say.new_ids + index}"
        start = {"id": call_id, "type": "function", "function": {"name": name}}
        yield chunk(tool_calls=[{"index": index, **start}])
        for piece in _pieces(arguments if isinstance(arguments, str) else json.dumps(arguments)):
            written += len(piece)
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk(say.finish or ("tool_calls" if say.calls else "stop"))
    if say.usage and request.get("stream_options", {}).get("include_usage"):
        read = len(json.dumps([request["messages"], request.get("tools")], ensure_ascii=False))
        sent, got = (read // 4, written // 4 + 1) if say.usage == "by length" else say.usage
        usage = {"prompt_tokens": sent, "completion_tokens": got, "total_tokens": sent + got}
        yield head | {"choices": [], "usage": usage}


def _pieces(text: str) -> list[str]:
    return [text[at : at + 24] for at in range(0, len(text), 24)]
