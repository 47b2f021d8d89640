"""Questions in the style of VSI-Bench, and videos to ask them about."""

import itertools

import av
import numpy as np

_OBJECTS = ["sofa", "table", "lamp", "chair", "television", "door", "bookshelf", "plant", "window", "bed", "stool"]
_NUMBER = "\nPlease answer the question using a single word or phrase."
_CHOICE = "\nAnswer with the option's letter from the given choices directly."
_TEMPLATES = [
    "How many {0}(s) are in this room?" + _NUMBER,
    "Measuring between their closest points, how far is the {0} from the {1} (in meters)?" + _NUMBER,
    "How long is the longest side (length, width, or height) of the {0}, in centimeters?" + _NUMBER,
    "Measuring between their closest points, which of these objects ({0}, {1}, {2}, {3}) is nearest to the {4}?"
    "\nOptions:\nA. {0}\nB. {1}\nC. {2}\nD. {3}" + _CHOICE,
    "I am standing by the {0} and facing the {1}. Is the {2} to my left, to my right, or behind me? "
    "An object is behind me if I must turn at least 135 degrees to face it.\nOptions:\nA. left\nB. right\nC. behind"
    + _CHOICE,
    "In what order do these first appear in the video: {0}, {1}, {2}, {3}?\nOptions:\nA. {0}, {1}, {2}, {3}\n"
    "B. {3}, {1}, {0}, {2}\nC. {2}, {0}, {3}, {1}\nD. {1}, {3}, {2}, {0}" + _CHOICE,
]


def questions(count, seed=0):
    random = np.random.default_rng(seed)
    templates = itertools.islice(itertools.cycle(_TEMPLATES), count)
    return ["These are frames of a video.\n" + text.format(*random.permutation(_OBJECTS)) for text in templates]


def write_video(path, frames=300, size=(640, 480), seed=0, rate=30):
    """An H.264 pan across a random wall of coloured tiles."""
    width, height = size
    tiles = np.random.default_rng(seed).integers(0, 256, (height // 40 + 1, width // 10, 3), np.uint8)
    wall = tiles.repeat(40, 0).repeat(40, 1)[:height]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "veryfast"}, width=width, height=height)
        for number in range(frames):
            left = 4 * number % (wall.shape[1] - width)
            picture = np.ascontiguousarray(wall[:, left : left + width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
    return path
