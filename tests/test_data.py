"""Training files in every format, as published and as people save them."""

import csv
import io
import json
import random
import tracemalloc

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import geovlm
from conftest import dialogue, write_rows
from geovlm.data.dataset import Dataset
from geovlm.data.loading import FrameRule, Shown
from geovlm.data.records import Exchange, parse_record
from geovlm.data.spar import parse_markers
from geovlm.media.markers import draw_markers
from geovlm.model.turns import Mark
from workload import write_video

RED, GREEN, BLUE = (255, 0, 0), (0, 128, 0), (0, 0, 255)


def records(path):
    dataset = Dataset.open(path)
    assert dataset.named_faults() == []
    return [dataset[number] for number in range(len(dataset))]


@pytest.mark.parametrize(
    ("row", "media", "exchanges"),
    [
        (
            {"Media": "a.mp4", "Question": "<image> <vggt>?", "Answer": 2.5},
            ["a.mp4"],
            [((0, "<image> <vggt>?"), "2.5")],
        ),
        ({"media": "a.png | x\\b.png", "question": "Q", "answer": 0}, ["a.png", "x/b.png"], [((0, 1, "Q"), "0")]),
        (dialogue("<video>\nQ", "A", video="frames/1"), ["frames/1"], [((0, "Q"), "A")]),
        (dialogue("<image>\nQ\nA. left", "A", video="s.mp4"), ["s.mp4"], [((0, "Q\nA. left"), "A")]),
        (dialogue("Q", "A", image="a.png"), ["a.png"], [((0, "Q"), "A")]),
        (dialogue("a < b and c > d <vggt> ?", "A"), [], [(("a < b and c > d <vggt> ?",), "A")]),
        (
            dialogue("Frame-0: <image>Frame-1: <image>\nQ", "A", images=["a.png", "b.png"]),
            ["a.png", "b.png"],
            [(("Frame-0: ", 0, "Frame-1: ", 1, "Q"), "A")],
        ),
        (
            dialogue("<image>\nQ", "A", "And <image>?", "B", images=["a.png", {"bytes": None, "path": "b.png"}]),
            ["a.png", "b.png"],
            [((0, "Q"), "A"), (("And ", 1, "?"), "B")],
        ),
        (
            dialogue("<image>\nQ", "Unclear. <vggt>", "<image><vggt>\nQ", "1.8", "More?", "No", video="s.mp4"),
            ["s.mp4"],
            [((0, "Q"), "1.8", "Unclear.", True), (("More?",), "No", None, True)],
        ),
        (
            {"problem": "Q", "data_type": "image", "problem_type": "multiple choice", "options": ["A. x", "B. y"]}
            | {"solution": "<answer>B</answer>", "path": "a.png"},
            ["a.png"],
            [((0, "Q\nA. x\nB. y"), "B")],
        ),
        ({"problem": "Q", "data_type": "text", "solution": "<answer>4</answer>", "path": ""}, [], [(("Q",), "4")]),
    ],
)
def test_formats(row, media, exchanges):
    record = parse_record(row, "")
    assert (record.media, record.exchanges) == (tuple(media), tuple(Exchange(*one) for one in exchanges))


def test_mantis_parquet(photos):
    images = [{"bytes": None, "path": "a.png"}, {"bytes": (photos / "b.png").read_bytes(), "path": None}]
    talk = [{"role": "user", "content": "Both? <image> <image>"}, {"role": "assistant", "content": "No"}]
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist([{"images": images, "conversation": talk}]), photos / "m.parquet"
    )
    [record] = records(photos / "m.parquet")
    shown = Shown.of(record, FrameRule(8))
    assert shown.dialogue(record)[0].parts == ("Both? ", Mark.FRAME, " ", Mark.FRAME)
    assert np.array_equal(shown.frames[1].image, Image.open(photos / "b.png"))


def test_the_authors_own_records(shared):
    hound, spar = records(shared / "scores/training/vgllm_readme_examples.json")
    assert hound.exchanges[0].question[0] == 0
    assert [marker[:3] for marker in spar.markers] == [
        (0, (395, 89), RED),
        (2, (494, 620), BLUE),
        (1, (878, 737), GREEN),
    ]


def test_tables_and_json_as_people_save_them(tmp_path):
    draw = random.Random(0)
    for _ in range(60):
        texts = ["x" + "".join(draw.choices('ab ,;\t|"\né漢…', k=8)) + "y" for _ in range(4)]
        rows = [{"media": "a b.mp4", "question": text, "answer": f"{n}.5"} for n, text in enumerate(texts)]
        expected = records(write_rows(tmp_path / "clean.jsonl", rows))
        newline, delimiter = draw.choice(["\n", "\r\n", "\r"]), draw.choice(",;\t")
        table = io.StringIO(newline="")
        writer = csv.writer(table, delimiter=delimiter, lineterminator=newline, quoting=csv.QUOTE_ALL)
        writer.writerows([["My question list"], []] * draw.randrange(2))
        writer.writerow([draw.choice([str.upper, str.title, " {} ".format])(name) for name in rows[0]])
        for row in rows:
            answer = row["answer"].replace(".", ",") if delimiter == ";" else row["answer"]
            writer.writerows([[row["media"], row["question"], answer], *[["", "", ""]] * draw.randrange(2)])
        saved = {
            "rows.CSV": table.getvalue(),
            "rows.json": json.dumps(rows, indent=draw.choice([None, 2]), ensure_ascii=False),
            "rows.jsonl": "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
        }
        for name, text in saved.items():
            (tmp_path / name).write_bytes(text.encode(draw.choice(["utf-8", "utf-8-sig"])))
            assert records(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.jsonl", '{"question": "Q"}\n\n{"question": \n', "line 3: not a JSON object"),
        ("a.json", '[\n{"question": "Q"},\n\n {"prompt": "Q"}]', "line 4: it has neither"),
        ("a.json", '[{"question": "Q"}, 3]', "row 2: not a JSON object"),
        ("a.jsonl", '{"question": "Q", "file": "a.mp4"}', "line 1: 'a.mp4' looks like media"),
        ("a.jsonl", json.dumps(dialogue("<image>Q", "A", images=["a", "b"])), "1 image or video tags for 2"),
        ("a.jsonl", json.dumps(dialogue("<image>Q", "A")), "1 image or video tags for 0"),
        ("a.csv", 'media,question,answer\na,"Two\nlines",1\na,Left, or right?,1\n', "line 4: more cells"),
        ("a.csv", "media;question;answer\na;Q;1,234\n", "line 2: 1,234 is ambiguous"),
    ],
)
def test_a_bad_row_is_named(tmp_path, name, content, fault):
    (tmp_path / name).write_text(content)
    [found] = Dataset.open(tmp_path / name).named_faults()
    assert fault in found


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", b"", "no rows"),
        ("a.json", b'[{"question": "Q"}', "truncated"),
        ("a.csv", b"a,b\n1,2", "no header row"),
        ("a.csv", b'media,question\na,"Open\na,Q\n', "line 2: a quotation mark"),
        ("a.csv", "media,question\na,Q".encode("utf-16"), "not UTF-8"),
        ("a.parquet", b"PAR1", "Parquet"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(geovlm.InputError, match=cause):
        Dataset.open(tmp_path / name)


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json"])
def test_rows_are_not_held_in_memory(tmp_path, name):
    rows = [dialogue("<video>\n" + "Why? " * 400, "A", video=f"{number % 50}.mp4") for number in range(5000)]
    path = write_rows(tmp_path / name, rows if name.endswith("l") else [rows])
    tracemalloc.start()
    dataset = Dataset.open(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(dataset), len(set(dataset.scenes))) == (5000, 50)
    assert peak < path.stat().st_size / 5


def test_vgllm_takes_a_frame_every_two_seconds(tmp_path):
    rule = FrameRule(8, seconds_per_frame=2, fewest=4)
    for seconds, frames in [(3, 4), (12, 6), (40, 8)]:
        video = write_video(tmp_path / f"{seconds}.mp4", seconds * 2, (80, 40), rate=2)
        assert len(Shown.of(parse_record(dialogue("Q", "A", video=str(video)), ""), rule).frames) == frames


def marked(info, image=0):
    markers = [marker for marker in parse_markers(json.dumps(info), 3) if marker.image == image]
    return np.asarray(draw_markers(Image.new("RGB", (1000, 500)), markers))


def extent(pixels, colour):
    rows, columns = np.nonzero((pixels == colour).all(-1))
    return columns.min(), rows.min(), columns.max(), rows.max()


def test_spar_points_and_boxes():
    assert extent(marked({"type": "distance_prediction_oc", "red_point": [[310, 421]]}), RED) == (290, 190, 330, 230)
    box = marked({"type": "spatial_volume_infer", "red_bbox": [[100, 200, 300, 600]]})
    assert extent(box, RED) == (82, 82, 317, 317)
    assert np.flatnonzero(box[200, :200, 0]).tolist() == list(range(82, 102))


def test_spar_colours_go_to_their_images():
    boxes = {f"{colour}_bbox": [[200, 200, 400, 400]] for colour in ("red", "green", "blue")}
    points = {f"{colour}_point": [[500, 500]] for colour in ("red", "green", "blue")}
    indices = {"bbox_img_idx": [[0, 1, 2]], "point_img_idx": [[0, 1, 2]]}

    def colours(kind, **marks):
        return {marker.image: marker.colour for marker in parse_markers({"type": kind, **marks, **indices}, 3)}

    assert colours("depth_prediction_oo_mv", **points) == {0: RED, 1: BLUE, 2: GREEN}
    assert colours("distance_infer_center_oo_mv", **points) == {0: RED, 1: GREEN, 2: BLUE}
    assert colours("spatial_imagination_oc_mv", **boxes) == {0: GREEN, 1: BLUE, 2: RED}
    assert colours("obj_spatial_relation_oo_mv", **boxes | {"blue_bbox": None}) == {0: RED, 1: GREEN}
    assert colours("room_size") == {}
    tagged = marked({"type": "spatial_imagination_oc_video", **boxes, **indices}, image=1)
    assert extent(tagged, (255, 255, 255))[1] > 220  # The label is below the box.
    listed = {"type": "distance_infer_center_oo_video", "point_list": [[[1, 1], [2, 2], [3, 3]]], **indices}
    assert [marker.label for marker in parse_markers(listed, 3)] == ["objectA", "object0", "object1"]


@pytest.mark.parametrize("info", ["{", {"type": "depth"}, {"type": "distance_prediction_oc"}, "[]"], ids=str)
def test_bad_spar_info(info):
    with pytest.raises(geovlm.InputError, match=r"(?i)spar"):
        parse_markers(info, 1)
