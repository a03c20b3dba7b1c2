import pytest

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.navigation.phrases import GoalPhrase, matches_name, parse_goal, split_words

NAMES = ("furniture/chair", "Indoor-Plant", "walk-in closet", "go kart", "shelf", "box", "küche")


def parse_text(text):
    return parse_goal(text, lambda words: any(matches_name(words, name) for name in NAMES))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Go to the nearest chair!", ("chair", "", "")),
        ("the chairs in the KÜCHE\r\n", ("chair", "küche", "")),
        ("boxes next to the shelves in a walk-in closet", ("box", "walk in closet", "shelf")),
        ("walk-in closet", ("walk in closet", "", "")),
        ("go to the go kart", ("go kart", "", "")),
        ("red chair by the indoor plant", ("red chair", "", "indoor plant")),
    ],
)
def test_text_is_divided_into_target_room_and_landmark(text, expected):
    assert parse_text(text) == GoalPhrase(*map(split_words, expected))


@pytest.mark.parametrize("text", ["", "go to the", "chair in a in b in c", "x" * 600, None])
def test_invalid_text_is_rejected(text):
    with pytest.raises(InputError):
        parse_text(text)
