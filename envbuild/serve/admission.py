"""Which requests may reach the engine, and in what form."""

from __future__ import annotations

import email
import email.policy
import json
import re
from email.message import Message
from typing import Any
from urllib.parse import unquote

import urllib3
from msgspec import Struct

# A page can point a name of its own at this machine, but none of these.
_LOCAL_HOST = re.compile(r"([\d.]+|\[[\da-f:]+\]|([\w-]+\.)*localhost|host\.docker\.internal)(:\d+)?", re.I)
# Engines have many more routes, with which a trainer replaces the weights.
_INFERENCE = re.compile(
    r"/v[12]/(?!.*lora_adapter)[\w/-]+|/(chat/completions|(inference/v1/)?generate|(de)?tokenize|encode"
    r"|classify|pooling|score|rerank|get_ppl|invocations|abort_request|cohere/v2/chat)"
)
_OTHER_WEIGHTS = ("adapters", "draft_model")
"""Fields of a request from which mlx-lm loads a folder."""
_MLX_DEFAULT = "default_model"


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class Admission(Struct, frozen=True):
    engine_name: str
    """What the engine calls the model."""
    names: tuple[str, ...]
    """What a client may call it. The first is the one that is shown."""
    engine_has_names: bool
    """Such an engine looks a name up among those it was started with. Others take it for a path to load."""
    origins: tuple[str, ...] = ()

    def check_caller(self, headers: Message) -> None:
        host, origin = headers.get("Host", "localhost"), headers.get("Origin")
        if not _LOCAL_HOST.fullmatch(host):
            raise Refused(403, "Call this server as 127.0.0.1 or localhost, in the Host header too.")
        if origin is None:
            allowed = headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        else:
            allowed = origin in (f"http://{host}", *self.origins)
        if not allowed:
            raise Refused(403, "A web page may call this server only if `serve --allow-origin` names it.")

    def listing(self, path: str) -> dict[str, Any] | None:
        """The answer in place of an engine's, which would list every model in the hub's cache."""
        route = unquote(path.partition("?")[0])
        if self.engine_has_names or not route.startswith("/v1/models"):
            return None
        model = {"id": self.names[0], "object": "model", "created": 0, "owned_by": "envbuild"}
        if name := route.removeprefix("/v1/models").removeprefix("/"):
            self._for_engine(name)
            return model
        return {"object": "list", "data": [model]}

    def checked_post(self, path: str, content_type: str, body: bytes) -> tuple[bytes, str | None]:
        """The body and its type. It is written anew, so that the engine cannot read it in another way."""
        if not _INFERENCE.fullmatch(path.partition("?")[0]):
            raise Refused(403, "`envbuild serve` passes on only the routes that use the model.")
        if not body:
            return body, None
        if content_type.lower().startswith("multipart/form-data"):
            return self._checked_form(content_type, body)
        try:
            request = json.loads(body)
        except (ValueError, RecursionError):
            request = None
        if not isinstance(request, dict):
            raise Refused(400, "The body is not a JSON object.")
        for field in _OTHER_WEIGHTS:
            if request.pop(field, None) not in (None, _MLX_DEFAULT):
                raise Refused(400, f"A request cannot choose `{field}`. Give that to `envbuild serve`.")
        if (name := request.pop("model", None)) is not None:
            name = self._for_engine(name)
            # With no name the others serve what they were started with. mlx-lm keeps its adapter only then.
            if self.engine_has_names:
                request["model"] = name
        return json.dumps(request).encode(), "application/json"

    def _checked_form(self, content_type: str, body: bytes) -> tuple[bytes, str]:
        head = f"Content-Type: {content_type}\r\n\r\n".encode("latin-1")
        fields: list[tuple[str, Any]] = []
        for part in email.message_from_bytes(head + body, policy=email.policy.HTTP).iter_parts():
            name, content = (
                part.get_param("name", header="Content-Disposition"),
                part.get_payload(decode=True),
            )
            if not isinstance(name, str) or not isinstance(content, bytes):
                raise Refused(400, "The form has a part that is no field.")
            if name == "model":
                fields.append((name, self._for_engine(content.decode(errors="replace"))))
            elif (filename := part.get_filename()) is not None:
                fields.append((name, (filename, content, part.get_content_type())))
            else:
                fields.append((name, content))
        return urllib3.encode_multipart_formdata(fields)

    def _for_engine(self, name: object) -> object:
        if name in (*self.names, _MLX_DEFAULT):
            return self.engine_name
        if self.engine_has_names:
            return name
        raise Refused(404, f"This server has only the model {self.names[0]}.")
