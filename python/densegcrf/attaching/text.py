"""Prototxt as text. It has no schema, so a fork's layers and fields pass through as they are."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterable, Iterator, Tuple

from google.protobuf import text_encoding

from densegcrf.errors import InputError

_TOKEN = re.compile(
    r"""(?P<skipped>\s+|\#[^\n]*|[,;:])|(?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
    r"""|(?P<word>[\w.+-]+)|(?P<mark>[{}<>\[\]])|(?P<wrong>.)"""
)
_MAX_DEPTH = 32
Edit = Tuple[int, int, str]  # A start, an end, and what takes their place.


@dataclass(eq=False)
class Field:
    """A value, or with `fields` a message. `start` and `end` are its place in the text."""

    name: str
    value: str = ""
    fields: list[Field] = field(default_factory=list)
    start: int = 0
    end: int = 0

    def all(self, *path: str) -> list[Field]:
        found = [item for item in self.fields if item.name == path[0]]
        return [inner for item in found for inner in item.all(*path[1:])] if path[1:] else found

    def values(self, *path: str) -> list[str]:
        """A list in brackets counts as its values."""
        return [each.value for item in self.all(*path) for each in item.fields or [item]]

    def get(self, *path: str, default: str = "") -> str:
        return next(iter(self.values(*path)), default)

    def options(self) -> Field:
        """All that is in a layer's `*_param` messages."""
        messages = [item for item in self.fields if item.name.endswith("_param")]
        return Field("", fields=[inner for item in messages for inner in item.fields])

    def numbers(self, *path: str) -> list[float]:
        try:
            return [float(value.rstrip("fF")) for value in self.values(*path)]
        except ValueError:
            raise InputError(f"a {path[-1]} is not a number. Correct the prototxt.") from None


def is_true(value: str) -> bool:
    return value.lower() in ("true", "t", "1")


def listed(names: Iterable[str]) -> str:
    """The first few, for a message."""
    names = list(names)
    return ", ".join(names[:6]) + f" and {len(names) - 6} more" * (len(names) > 6)


def quoted(text: str) -> str:
    return f'"{text_encoding.CEscape(text.encode(), as_utf8=False)}"'


def parse(text: str, source: object) -> Field:
    """`source` is for messages."""
    tokens = [match for match in _TOKEN.finditer(text) if match.lastgroup != "skipped"][::-1]

    def fail(position: int, expected: str) -> InputError:
        line = text.count("\n", 0, position) + 1
        return InputError(f"{source}, line {line}: expected {expected}. Correct the prototxt.")

    def value(name: str, start: int, depth: int, listed: bool = False) -> Field:
        token = tokens.pop() if tokens else None
        if token is None or token.lastgroup == "wrong" or token[0] in "}>]" or depth > _MAX_DEPTH:
            raise fail(token.start() if token else len(text), f"a value for {name}")
        if token.lastgroup == "word":
            return Field(name, token[0], start=start, end=token.end())
        if token.lastgroup == "string":
            pieces = [token]
            # Strings side by side are one, except in a list, whose commas were skipped.
            while not listed and tokens and tokens[-1].lastgroup == "string":
                pieces.append(tokens.pop())
            content = b"".join(text_encoding.CUnescape(piece[0][1:-1]) for piece in pieces)
            return Field(name, content.decode(errors="replace"), start=start, end=pieces[-1].end())
        inner = list(entries(name if token[0] == "[" else None, depth + 1))
        if not tokens:
            raise fail(token.start(), f"this {name} to be closed")
        return Field(name, fields=inner, start=start, end=tokens.pop().end())

    def entries(listed: str | None, depth: int) -> Iterator[Field]:
        while tokens and not (depth and tokens[-1][0] in "}>]"):
            if listed:
                yield value(listed, tokens[-1].start(), depth, listed=True)
                continue
            token = tokens.pop()
            if token.lastgroup != "word":
                raise fail(token.start(), "a field's name")
            yield value(token[0], token.start(), depth)

    return Field("", fields=list(entries(None, 0)), end=len(text))


def edited(text: str, within: Field, edits: list[Edit]) -> str:
    """The field's text, with each (start, end) replaced."""
    pieces, position = [], within.start
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position : within.end]])
