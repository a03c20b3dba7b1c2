"""Reads a goal such as "go to the chair next to the window in the kitchen"."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.validation import validate_type

Words = tuple[str, ...]
MAX_TEXT_LENGTH = 512
COMMAND_WORDS = frozenset("please go drive move navigate find approach to into".split())
ARTICLES = frozenset("the a an any nearest closest".split())
ROOM_PREPOSITIONS = (("in",), ("inside",))
LANDMARK_PREPOSITIONS = (("near",), ("next", "to"), ("beside",), ("by",), ("at",), ("on",))


@dataclass(frozen=True)
class GoalPhrase:
    target: Words
    room: Words = ()
    landmark: Words = ()  # what the target is near to


@lru_cache(maxsize=1 << 14)
def split_words(text: str) -> Words:
    """Return the words in lower case and in the singular. Punctuation only separates them."""
    return tuple(map(_make_singular, re.findall(r"[^\W_]+", text.casefold())))


def matches_name(words: Words, name: str) -> bool:
    """Whether `words` name the class or room `name`, or a class above it."""
    segments = name.split("/")
    return bool(words) and any(
        words == split_words(" ".join(segments[start:end]))
        for end in range(1, len(segments) + 1)
        for start in range(end)
    )


def parse_goal(text: str, is_name: Callable[[Words], bool]) -> GoalPhrase:
    """A phrase that `is_name` accepts is never divided, so a name may hold a preposition."""
    if len(validate_type("text", text, str)) > MAX_TEXT_LENGTH:
        raise InputError(f"a goal's text must have at most {MAX_TEXT_LENGTH} characters")
    words = _strip_prefix(split_words(text), COMMAND_WORDS | ARTICLES, is_name)
    if not words:
        raise InputError(f"{text!r} names no class, room or object id")
    fields: dict[str, Words] = {}
    field_name = "target"
    while words:
        end, next_start, next_field_name = _find_phrase_end(words, is_name)
        if field_name in fields:
            raise InputError(f"{text!r} has more than one {field_name}")
        fields[field_name] = words[:end]
        words = _strip_prefix(words[next_start:], ARTICLES, is_name)
        field_name = next_field_name
    return GoalPhrase(**fields)


def _make_singular(word: str) -> str:
    """Both a name and a request pass through this, so it need only be consistent."""
    for pattern, ending in (
        (r"(?<=..)ies$", "y"),
        (r"(?<=el)ves$", "f"),
        (r"(x|ch|sh|ss)es$", r"\1"),
    ):
        word = re.sub(pattern, ending, word)
    return re.sub(r"(?<=.[^s])s$", "", word)


def _strip_prefix(words: Words, fillers: frozenset[str], is_name: Callable[[Words], bool]) -> Words:
    while words and words[0] in fillers and not is_name(words):
        words = words[1:]
    return words


def _find_phrase_end(words: Words, is_name: Callable[[Words], bool]) -> tuple[int, int, str]:
    """Return where the first phrase ends, and the start and the field of the next one."""
    endings = [*_find_prepositions(words), (len(words), len(words), "")]
    return next((item for item in reversed(endings) if is_name(words[: item[0]])), endings[0])


def _find_prepositions(words: Words) -> Iterator[tuple[int, int, str]]:
    for start in range(1, len(words) - 1):
        for field_name, choices in (
            ("room", ROOM_PREPOSITIONS),
            ("landmark", LANDMARK_PREPOSITIONS),
        ):
            for preposition in choices:
                if words[start : start + len(preposition)] == preposition:
                    yield start, start + len(preposition), field_name
