"""The many ways of asking for one measure. <this|that> is either, and the unit is added later."""

from geovlm.synth.phrasing import UNITS

_OTHER_NAMES = {
    "sofa": "couch",
    "television": "TV|tv",
    "fridge": "refrigerator",
    "bookshelf": "shelf|bookcase",
    "bin": "trash can",
    "picture": "painting",
    "cabinet": "cupboard",
    "table": "desk",
}
_ESTIMATE = "<Estimate|Tell me|Measure|Give|Please estimate|Find|Work out>"
_WHAT = "<What is|What is|What's>"


def named(label: str) -> str:
    return f"the <{label}|<{label}|{_OTHER_NAMES.get(label, label)}>>"


def marked(colour: str) -> str:
    usual = f"{colour} <point|point|point|dot|dot|marker|mark|circle|spot>"
    return f"the <{usual}|{usual}|{usual}|<point|spot|place|surface> marked <in |with |>{colour}>"


def from_the_camera(place: str) -> list[str]:
    camera = "<the camera|the camera|the camera|me|the viewer|the observer|the lens|where I stand>"
    distance = "the <|||straight-line |Euclidean |approximate >distance"
    return [
        f"How far <|||away >is {place} from {camera}?",
        f"How far <|||away >is {place} from {camera}?",
        f"<How|Roughly how|About how> <far|far away|distant|close> is {place}?",
        f"How <far is the camera|far am I|far is it> <from|to> {place}?",
        f"{_WHAT} {distance} <from {camera} to|between {camera} and|to|of> {place}?",
        f"{_ESTIMATE} {distance} <from {camera} to {place}|to {place}|of {place} from {camera}>.",
        f"How many {UNITS} <away is {place}|is {place} from {camera}|separate {camera} and {place}>?",
        f"<Distance to|Range to|Depth of|What is the depth of|At what distance is> {place}?",
    ]


def between(one: str, other: str) -> list[str]:
    pair = f"<{one} and {other}|{other} and {one}>"
    return [
        f"How far <|||away >is {one} from {other}?",
        f"<Measuring from their closest points, how|How|How> far apart are {pair}?",
        f"{_WHAT} the <distance|distance|gap> between {pair}?",
        f"{_ESTIMATE} the distance <between {pair}|from {one} to {other}>.",
        f"How many {UNITS} <are there between|apart are|separate> {pair}?",
    ]


def longest_side(thing: str) -> list[str]:
    return [
        f"{_WHAT} the <|length of the >longest dimension <(length, width, or height) |>of {thing}?",
        f"How <big|large|long> is {thing}<|| along its longest side>?",
        f"{_ESTIMATE} the <size|longest side> of {thing}.",
        f"<What size is|What is the size of> {thing}?",
    ]


def height(thing: str) -> list[str]:
    return [f"How <tall|tall|high> is {thing}?", f"{_WHAT} the height of {thing}?"]


def floor_area(room: str = "<this|this|the> <room|room|room|space|lounge|kitchen|bedroom|office>") -> list[str]:
    return [
        f"{_WHAT} the <size|area|floor area> of {room}?",
        f"How <big|large> is {room}?",
        f"{_ESTIMATE} the <size|floor area> of {room}.",
        f"How many {UNITS} <is|of floor has> {room}?",
    ]
