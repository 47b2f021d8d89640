"""Questions about real captures, photos and videos, on which nothing is trained."""

import numpy as np

import geovlm
from geovlm.model.checkpoint import DEFAULT_BACKBONE
from geovlm.scoring.metrics import relative_accuracy
from rooms import write_rows

# Only the first is among the wordings that are trained on.
_WORDINGS = [
    "How far is the red point from the camera, in meters?",
    "What's the camera's distance from the red dot, in meters?",
    "There is a red mark in the picture. How many meters from the camera is it?",
    "Give the metric distance to the location marked in red.",
]
_SCENES = {1: 60, 8: 6}  # By their frames.
_CLOSED = [
    "Is this a kitchen? Answer yes or no.",
    "Can a window be seen?",
    "Is anybody sitting here?",
    "Are the lights on or off?",
    "Does the floor look like wood, tile or carpet?",
    "In one word, what colour are the walls?",
    "Which room of a building is this? Reply with one word.",
    "Would you call this place messy or neat?",
    "Is a television part of the furniture?",
    "Are any plants growing here?",
    "How many doors show in the pictures? Reply with a number.",
    "This place is mainly for:\nA. cooking\nB. sleeping\nC. working\nD. relaxing\nReply with the letter.",
    "True or false: there is a bed.",
    "What is the biggest piece of furniture called?",
    "Is it inside or outside?",
    "What material is the table?",
]
_OPEN = ["Describe what you see.", "What would someone do in this place?", "Sum up the decor.", "What stands out?"]


def red_points(work, capture, seed=0):
    """Pixels drawn evenly from those on a flat surface with depth. Half of the questions have the first wording."""
    if (file := work / f"{capture.name}.jsonl").exists():
        return file
    random, opened, rows = np.random.default_rng(seed), geovlm.Capture.open(capture), []
    for frames, scenes in _SCENES.items():
        for number in range(scenes):
            indices = np.sort(random.choice(opened.usable(), frames, replace=False))
            shown = [opened.read(index) for index in indices.tolist()]
            geovlm.media.capture.write_capture(work / (media := f"real/{capture.name}/{frames}-{number}"), shown)
            frame, pixel, distance = _flat_point(random, shown)
            wording = _WORDINGS[0] if number % 2 else str(random.choice(_WORDINGS[1:]))
            asked = {"question_type": "red_point", "question": wording, "answer": f"{distance:.2f}"}
            rows.append({"media": media, "points": [[frame, *pixel]], **asked})
    return write_rows(file, rows)


def _flat_point(random, frames):
    while True:
        frame = frames[number := int(random.integers(len(frames)))]
        pixel = np.rint(random.uniform(0.05, 0.95, 2) * frame.image.size)
        depths = frame.points(pixel + np.indices((3, 3)).reshape(2, -1).T * 5 - 5)[:, 2]
        if depths.min() > 0 and np.ptp(depths) < 0.1 * depths.min():
            return number, pixel.astype(int).tolist(), float(np.linalg.norm(frame.points(pixel)))


def best_constant(rows):
    truths = [float(row["answer"]) for row in rows]
    return max(100 * np.mean([relative_accuracy(guess, truth) for truth in truths]) for guess in truths)


def general_questions(model, media, frames=4):
    """A row for each question on each piece of media: the model's answer beside its untuned backbone's."""
    models = [geovlm.load(name, dtype="bfloat16") for name in (model, DEFAULT_BACKBONE)]
    for one in media:
        scenes = [each.scene(one, frames) for each in models]
        for questions, tokens in [(_CLOSED, 8), (_OPEN, 40)]:
            ours, theirs = (scene.ask(questions, max_new_tokens=tokens) for scene in scenes)
            for question, answer, untuned in zip(questions, ours, theirs, strict=True):
                said = {"answer": answer.text, "untuned": untuned.text, "triggered": answer.triggered}
                yield {"media": one.name, "question": question, "closed": questions is _CLOSED, **said}
