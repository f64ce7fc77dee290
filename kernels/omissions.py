"""Finds the parts of a conversation that a chat template leaves out.

Whether a template shows a part can depend on all the rest: many keep only the latest reasoning,
or drop the words beside a tool call. So each part of the real conversation gets a mark of its own,
and what is rendered is searched for the marks.
"""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rmtui.bundle import TOOL_CALLS
from rmtui.kernels.template import REASONING_FIELDS, Part

Fields = Mapping[str, Any]

_NONCE = secrets.token_hex(8)
_THOUGHT_END = "</think>"
_KINDS = {"system": "system messages", "tool": "tool results"}


class _Marks:
    def __init__(self) -> None:
        self.kinds: dict[str, str] = {}

    def _new(self, kind: str) -> str:
        mark = f"{_NONCE}x{len(self.kinds)}x"
        self.kinds[mark] = kind
        return mark

    def _text(self, text: str, kind: str) -> str:
        thought, end, rest = text.rpartition(_THOUGHT_END)
        if thought.removeprefix("<think>").strip():
            thought += self._new("reasoning")
        return thought + end + rest + (self._new(kind) if rest.strip() else "")

    def _part(self, part: Part, kind: str) -> Part:
        return Part(part, text=self._text(part["text"], kind)) if "text" in part else part

    def _call(self, call: Fields) -> Fields:
        arguments, mark = call["function"]["arguments"], self._new(TOOL_CALLS)
        marked = {**arguments, mark: mark} if isinstance(arguments, dict) else f"{arguments}{mark}"
        return {**call, "function": {**call["function"], "arguments": marked}}

    def tool(self, tool: Fields) -> Fields:
        if isinstance(tool.get("function"), dict):
            return {**tool, "function": self.tool(tool["function"])}
        return {**tool, "description": f"{tool.get('description', '')}{self._new('tools')}"}

    def message(self, message: Fields) -> Fields:
        marked, content = dict(message), message["content"]
        kind = _KINDS.get(message["role"], "the text of messages")
        if isinstance(content, str):
            marked["content"] = self._text(content, kind)
        else:
            marked["content"] = [self._part(part, kind) for part in content]
        if reasoning := message.get(REASONING_FIELDS[0]):
            marked |= dict.fromkeys(REASONING_FIELDS, reasoning + self._new("reasoning"))
        if "tool_calls" in message:
            marked["tool_calls"] = list(map(self._call, message["tool_calls"]))
        return marked


def _is_bare(messages: Sequence[Fields]) -> bool:
    """A question and at most its answer, which any template shows."""
    return (
        [message["role"] for message in messages] in (["user"], ["user", "assistant"])
        and all(len(message) == 2 for message in messages)
        and not any(_THOUGHT_END in text for message in messages for text in _texts(message))
    )


def _texts(message: Fields) -> list[str]:
    content = message["content"]
    return [content] if isinstance(content, str) else [part.get("text", "") for part in content]


def omissions(
    render: Callable[[Sequence[Fields], Sequence[Fields]], str],
    messages: Sequence[Fields],
    tools: Sequence[Fields],
) -> tuple[str, ...]:
    """The kinds of part of which `render` leaves out one or more. Images are not checked here."""
    if not tools and _is_bare(messages):
        return ()
    marks = _Marks()
    text = render(list(map(marks.message, messages)), list(map(marks.tool, tools)))
    return tuple(sorted({kind for mark, kind in marks.kinds.items() if mark not in text}))
