"""Chat messages with their tools and tool calls, from the shapes in which people keep them."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rmtui.data.files.record import MisfitError, Record, describe
from rmtui.data.image_files import ImageFiles, image_columns
from rmtui.items import (
    Content,
    Image,
    Message,
    ToolCall,
    as_response,
    json_text,
    messages_of,
    text_of,
)

_SPEAKERS = ("system", "developer", "user", "assistant", "tool")
_ROLES = {"human": "user"} | dict.fromkeys(("gpt", "model", "bot"), "assistant")
_ROLES |= dict.fromkeys(
    ("observation", "function", "function_response", "tool_response", "ipython"), "tool"
)
_CALLS = ("tool_call", "function_call", "tool_use")
"""As a role or as the type of a part."""
_REASONING = ("reasoning_content", "reasoning", "thinking")
"""As a message's field or as the type of a part."""
_TEXTS = ("text", "input_text", "output_text")
_IMAGES = ("image", "image_url", "input_image")
_CONTENTS = ("content", "value", "parts", "refusal")
_MARKER = "<image>"
_THOUGHT = re.compile(r"\s*<think>(?P<words>.*?)</think>(?P<call>.*)", re.DOTALL)
"""LLaMA-Factory writes the reasoning before a tool call in the same text."""


def user_prompt(text: str, images: Sequence[Image] = ()) -> list[Message]:
    return [Message("user", (*images, text))]


def _lowered(value: dict[str, Any]) -> dict[str, Any]:
    """Parquet gives every part every key, with null for those that it does not use."""
    return {key.strip().lower(): element for key, element in value.items() if element is not None}


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if name in fields), None)


def _kind(part: object) -> str:
    if not isinstance(part, dict):
        return "text"
    part = _lowered(part)
    return str(part.get("type", "text" if "text" in part else "image")).strip().lower()


def _is_data(result: object) -> bool:
    """Whether a tool's result is JSON of its own, and not text or parts."""
    if result is None or isinstance(result, str):
        return False
    parts = result if isinstance(result, list) and result else [result]
    return not all(isinstance(p, dict) and p.get("type") in (*_TEXTS, *_IMAGES) for p in parts)


def is_message(value: object) -> bool:
    return isinstance(value, dict) and not {"role", "from"}.isdisjoint(_lowered(value))


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(is_message(v) for v in value)


def _role(message: dict[str, Any]) -> str:
    role = str(_first(_lowered(message), "role", "from")).strip().lower()
    return "assistant" if role in _CALLS else _ROLES.get(role, role)


def holds_messages(value: object) -> bool:
    """A message, a conversation, or a list of those."""
    if isinstance(value, list):
        return bool(value) and all(map(holds_messages, value))
    return is_message(value)


def is_answer(message: object) -> bool:
    return isinstance(message, dict) and is_message(message) and _role(message) == "assistant"


def split_conversations(*sides: Sequence[Message]) -> tuple[list[Message], list[Content]]:
    """The messages that all sides begin with, and the rest of each side as its response.

    A side keeps its last assistant's message even if the others have it too.
    """
    last_answers = (
        max((n for n, m in enumerate(side) if m.role == "assistant"), default=len(side) - 1)
        for side in sides
    )
    most = min(last_answers)
    cut = next((n for n in range(most) if any(side[n] != sides[0][n] for side in sides)), most)
    return list(sides[0][:cut]), [as_response(side[cut:]) for side in sides]


def _markers(messages: Sequence[Message]) -> int:
    return sum(text_of(message.content).count(_MARKER) for message in messages)


def _pieces(text: str) -> list[str]:
    return list(filter(None, re.split(f"({_MARKER})", text)))


def _marked(messages: Sequence[Message], images: Sequence[Image]) -> list[Message]:
    waiting = iter(images)

    def placed(text: str) -> Content:
        return tuple(next(waiting) if piece == _MARKER else piece for piece in _pieces(text))

    return [
        replace(m, content=placed(text)) if _MARKER in (text := text_of(m.content)) else m
        for m in messages
    ]


class Turns:
    """Reads one conversation of a row. Its image parts take the row's images in order."""

    def __init__(self, record: Record, files: ImageFiles) -> None:
        self._record, self._files = record, files
        self.image_columns = image_columns(record, files)
        self._images = files.of(record, *self.image_columns)
        self._placed = 0
        self._inline: list[Image] = []

    def messages(self, field: str, value: Any) -> list[Message]:
        if is_message(value):
            value = [value]
        if not isinstance(value, list):
            return user_prompt(self._record.as_text(field, value))
        if not is_conversation(value):
            raise self._record.error(
                field,
                'expected text, or a list of {"role": ..., "content": ...} messages.',
                MisfitError,
            )
        messages: list[Message] = []
        for raw in map(_lowered, value):
            role = self._record.as_text(field, _first(raw, "role", "from")).strip().lower()
            thought = _THOUGHT.fullmatch(str(_first(raw, *_CONTENTS))) if role in _CALLS else None
            if thought and not self._is_garbled(field, thought["call"]):
                messages.append(Message("assistant", (), thought["words"].strip()))
                raw = {"content": thought["call"]}
            if role in _CALLS and self._is_garbled(field, _first(raw, "content", "value")):
                self._record.note(
                    "A tool call that is not valid JSON was kept as the assistant's text"
                )
                role = "assistant"
            if role not in _CALLS:
                messages += self._message(field, _ROLES.get(role, role), raw)
                continue
            # Calls that follow each other, or the assistant's words, are one turn of the assistant.
            follows = messages and messages[-1].role == "assistant"
            turn = messages.pop() if follows else Message("assistant", ())
            calls = calls_in(self._record, field, _first(raw, "content", "value") or raw)
            messages.append(replace(turn, tool_calls=(*turn.tool_calls, *calls)))
        return messages

    def response(self, field: str, value: Any) -> Content:
        if isinstance(value, str):
            return (value,)
        if not (is_message(value) or is_conversation(value)):
            return self._content(field, value)
        return as_response(self.messages(field, value))

    def with_markers(
        self, prompt: list[Message], responses: list[Content]
    ) -> tuple[list[Message], list[Content]]:
        """Put the row's images where the text says <image>. Any that are left over go first."""
        if self._placed or self._inline or not self._images:
            return prompt, responses
        count = _markers(prompt)
        if count > len(self._images):
            self._placed = count
            raise self._miscount()
        # A model may have written the marker itself, so it counts only if all responses agree.
        later = {_markers(messages_of(response)) for response in responses}
        each = max(later) if len(later) == 1 and count + max(later) <= len(self._images) else 0
        spare = len(self._images) - count - each
        if each and spare not in (0, each * (len(responses) - 1)):
            self._placed = count + each * len(responses)
            raise self._miscount()
        self._inline = self._images if each else self._images[spare:]
        prompt = _marked(prompt, self._inline[:count])
        if each:  # either all responses show the same images, or each has its own in turn
            step = each if spare else 0
            responses = [
                as_response(_marked(messages_of(response), self._inline[count + n * step :]))
                for n, response in enumerate(responses)
            ]
        return prompt, responses

    def with_images(self, prompt: list[Message]) -> list[Message]:
        """Put the row's images before the first user message, unless parts have placed them."""
        if 0 < self._placed < len(self._images):
            raise self._miscount()
        waiting = [image for image in self._images[self._placed :] if image not in self._inline]
        if not waiting:
            return prompt
        for index, message in enumerate(prompt):
            if message.role == "user":
                first = replace(message, content=(*waiting, *message.content))
                return [*prompt[:index], first, *prompt[index + 1 :]]
        raise self._record.error("prompt", "no user message can hold the image. Add one.")

    def _is_garbled(self, field: str, call: Any) -> bool:
        """A model's broken call is a mistake worth scoring, and no fault of the file."""
        return isinstance(self._record.parsed(field, call), str)

    def _message(self, field: str, role: str, raw: dict[str, Any]) -> list[Message]:
        """The message, after the tools' results that stand among its parts."""
        record, value = self._record, _first(raw, *_CONTENTS)
        if role not in _SPEAKERS:
            record.note(
                "A message's role is not user, assistant, system or tool. It is kept as written, "
                "which a chat template may refuse or misread"
            )
        if isinstance(value, str) and len(raw) == 2:
            return [Message(role, (value,))]
        if role == "tool" and _is_data(value):
            value = json_text(value)
        thoughts = [record.as_text(field, raw[name]) for name in _REASONING if raw.get(name)][:1]
        calls: list[ToolCall] = []
        results: list[Message] = []
        attached = raw.get("images") or raw.get("image") or []
        attached = attached if isinstance(attached, list) else [attached]
        content: list[str | Image] = []
        if isinstance(value, str) and value.count(_MARKER) == len(attached) > 0:
            waiting = ({"image": image} for image in attached)
            value = [next(waiting) if piece == _MARKER else piece for piece in _pieces(value)]
        else:
            content += [self._part(field, {"image": image}) for image in attached]
        for part in [] if value is None else value if isinstance(value, list) else [value]:
            if (kind := _kind(part)) in _REASONING:
                thoughts.append(
                    record.as_text(field, _first(_lowered(part), kind, "text", "value"))
                )
            elif kind in _CALLS:
                calls += calls_in(record, field, part.get("value") or part)
            elif kind == "tool_result":
                results += self._message(field, "tool", {"content": ""} | _lowered(part))
            else:
                content.append(self._part(field, part))
        if given := raw.get("tool_calls") or raw.get("function_call"):
            calls += calls_in(record, field, given)
        if value is None and not (calls or thoughts or content):
            raise record.error(field, f'a message of the {role} has no "content". Add it.')
        name, call_id = raw.get("name"), _first(raw, "tool_call_id", "tool_use_id")
        message = Message(
            role,
            # Files write the lack of words beside a call as null, as "" or not at all.
            () if calls and not any(content) else tuple(content),
            "\n\n".join(thoughts),
            tuple(calls),
            record.as_text(field, name) if name else None,
            record.as_text(field, call_id) if call_id else None,
        )
        return results if results and not content else [*results, message]

    def _content(self, field: str, value: Any) -> Content:
        parts = value if isinstance(value, list) else [value]
        return tuple(self._part(field, part) for part in parts)

    def _part(self, field: str, value: Any) -> str | Image:
        if not isinstance(value, dict):
            return self._record.as_text(field, value)
        part, kind = _lowered(value), _kind(value)
        if kind in _TEXTS:
            return self._record.as_text(field, _first(part, "text", "value"))
        names = ("image", "image_url", "path", "url", "source", "value")
        source = next(filter(None, map(part.get, names)), None)
        if kind not in _IMAGES or not (source or "type" in part):
            found = describe(part.get("type", value))
            problem = f'expected a "text" or "image" part, found {found}.'
            raise self._record.error(field, problem, MisfitError)
        if source:
            self._inline.append(self._files.one(self._record, field, source))
            return self._inline[-1]
        self._placed += 1
        if self._placed > len(self._images):
            raise self._miscount()
        return self._images[self._placed - 1]

    def _miscount(self) -> Exception:
        return self._record.error(
            "image" if self._record.has("image") else "images",
            f"it holds {len(self._images)}, but the messages place {self._placed}. "
            "Give one image for each image part.",
        )


def tools_of(record: Record, field: str = "tools") -> tuple[str, ...]:
    """The row's tools, as `Item.tools` holds them. Empty if the field holds something else."""
    value = record.structure(field)
    if not value:
        return ()
    tools = [record.parsed(field, one) for one in (value if isinstance(value, list) else [value])]
    if not all(
        isinstance(tool, dict) and tool.keys() & {"name", "type", "function"} for tool in tools
    ):
        record.note(f'"{field}" holds no definitions of tools, so the model does not see it')
        return ()
    record.use("tools", field)
    return tuple(json_text(_wrapped(tool)) for tool in tools)


def calls_in(record: Record, field: str, value: Any) -> list[ToolCall]:
    """One call or a list of them, or text that spells either."""
    value = record.parsed(field, value)
    calls = value if isinstance(value, list) else [value]
    return [_call(record, field, record.parsed(field, call)) for call in calls]


def _wrapped(tool: dict[str, Any]) -> dict[str, Any]:
    if not tool.get("name") or tool.get("type") not in (None, "function"):
        return tool
    return {"type": "function", "function": {k: v for k, v in tool.items() if k != "type"}}


def _call(record: Record, field: str, call: Any) -> ToolCall:
    function = (call.get("function") or call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not function.get("name"):
        raise record.error(
            field, f'expected a tool call with "name" and "arguments", found {describe(call)}.'
        )
    given = (function.get(name) for name in ("arguments", "parameters", "input"))
    # OpenAI writes the arguments as JSON text. Text that is no JSON is the model's own mistake.
    arguments: Any = next((value for value in given if value is not None), {})
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(arguments), dict):
                arguments = record.cleaned({field: parsed})[field]
    id = call.get("id")
    name = record.as_text(field, function["name"])
    return ToolCall(name, json_text(arguments), record.as_text(field, id) if id else None)
