"""What a server on a simulated GPU is asked. Its words mean nothing, so only their number is checked."""

from __future__ import annotations

from typing import Any

from envbuild.probe.client import Refused, Reply
from envbuild.probe.conversation import CAPITALS, Conversation
from envbuild.probe.media import media_part
from envbuild.probe.session import Failed

_WHOLE, _STREAMED = 8, 24


class Counting(Conversation):
    _fields: dict[str, Any] = {"ignore_eos": True}

    def whole(self) -> str:
        try:
            reply = self._client.finish(self._client.start(self._asking("France", _WHOLE)))
        except Refused as refusal:
            if refusal.status not in (400, 422) or not self._fields:
                raise
            self._fields = {}  # Some servers refuse a field that they do not know.
            return self.whole()
        self._first = reply
        return _counted(reply, _WHOLE)

    def with_media(self, kind: str) -> str:
        """The first question again. Its prompt must grow, or the server has dropped the attachment."""
        request = self._asking("France", _WHOLE)
        (message,) = request["messages"]
        message["content"] = [media_part(kind), {"type": "text", "text": message["content"]}]
        reply = self._client.finish(self._client.start(request))
        counted, plain = _counted(reply, _WHOLE), self._first_reply().prompt_tokens
        if not (plain and reply.prompt_tokens):
            return f"{counted}; the server does not say how long the prompt was"
        if reply.prompt_tokens <= plain:
            raise Failed(f"the {kind} added no token to the prompt")
        return f"{counted}; the {kind} added {reply.prompt_tokens - plain} to the prompt"

    def streamed(self) -> str:
        """With sampling, which takes other kernels than a greedy choice."""
        fields = {"stream": True, "stream_options": {"include_usage": True}, "temperature": 0.7, "top_p": 0.9}
        request = self._asking("France", _STREAMED) | fields
        return _counted(self._client.finish(self._client.start(request)), _STREAMED)

    def several(self) -> str:
        """Each asks for another length, so replies that get mixed up show."""
        lengths = {country: _WHOLE + 3 * number for number, country in enumerate(CAPITALS, 1)}
        pending = {tokens: self._client.start(self._asking(name, tokens)) for name, tokens in lengths.items()}
        for tokens, future in pending.items():
            _counted(self._client.finish(future), tokens)
        return f"{len(pending)} requests at once, each with its own number of tokens"

    def _asking(self, country: str, tokens: int) -> dict[str, Any]:
        return self._question(country, **self._fields) | {"max_tokens": tokens}


def _counted(reply: Reply, wanted: int) -> str:
    if (reply.tokens, reply.finish) != (wanted, "length"):
        raise Failed(f"asked for {wanted} tokens, it gave {reply.tokens} (finish_reason: {reply.finish})")
    return f"{wanted} tokens, as asked"
