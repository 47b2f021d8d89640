"""Captures, marked points, and `locate`, `describe` and `detect` on scripted replies."""

import json

import numpy as np
import pytest
import torch
import trimesh
from PIL import ExifTags, Image
from safetensors.torch import load_file
from scipy.spatial.transform import Rotation

import geovlm
from conftest import full_size_weights, pictures
from geovlm.boxes.camera import moved
from geovlm.inference import cameras, scene
from geovlm.runtime.devices import Placement
from geovlm.runtime.hub import Source

COLOUR = np.array([[200, 0, 79.5], [0, 200, 59.5], [0, 0, 1]])  # 160 x 120
DEPTH = np.array([[80, 0, 39.5], [0, 80, 29.5], [0, 0, 1]])  # 80 x 60, and a wider view.
BOX = [0, 0, 3, 1, 0.6, 0.5, 0, 0, 0]
LOCATED = '```json\n\t{"frame": 1, "bbox_3d": ' + str(BOX) + "}\n```"


def pose(number):
    """The camera steps right and turns a little."""
    turn = Rotation.from_euler("y", -0.05 * number).as_matrix()
    return np.block([[turn, np.array([[0.2 * number], [0], [1]])], [np.zeros(3), 1]])


def wall_depth(number, matrix=DEPTH):
    """Of a wall at z = 5 in the world."""
    rows, columns = np.mgrid[:60, :80]
    rays = np.stack([columns, rows, np.ones_like(rows)], -1) @ np.linalg.inv(matrix).T
    return 4 / (rays @ pose(number)[2, :3])


@pytest.fixture
def scannet(tmp_path):
    folder = tmp_path / "scan"
    for name in ("color", "depth", "pose", "intrinsic"):
        (folder / name).mkdir(parents=True)
    for name, matrix in [("color", COLOUR), ("depth", DEPTH)]:
        np.savetxt(folder / f"intrinsic/intrinsic_{name}.txt", np.pad(matrix, (0, 1)) + np.diag([0, 0, 0, 1]))
    for number, name in enumerate(["2", "10", "11", "100"]):
        Image.new("RGB", (160, 120), "grey").save(folder / f"color/{name}.jpg")
        millimetres = np.rint(1000 * wall_depth(number)).astype(np.uint16)
        millimetres[:16, :20] = 0 if number % 2 else 65535
        Image.fromarray(millimetres).save(folder / f"depth/{name}.png")
        np.savetxt(folder / f"pose/{name}.txt", np.full((4, 4), -np.inf) if name == "11" else pose(number))
    return folder


@pytest.fixture
def reply(monkeypatch):
    """Sets what every model replies, and returns the turns that it is then asked."""

    def script(text):
        asked = []

        def answer(questions):
            asked.extend(question.turns[-1] for question in questions)
            return [geovlm.Answer(text, [], True)]

        monkeypatch.setattr(scene, "answer", answer)
        return asked

    return script


def world_points(frame):
    points = frame.points(np.mgrid[0 : frame.image.width : 8, 0 : frame.image.height : 8].reshape(2, -1).T)
    return moved(points[points[:, 2] > 0], frame.pose)


def test_a_scannet_export(scannet):
    frames = geovlm.read_frames(scannet)
    assert [frame.index for frame in frames] == [0, 1, 3]  # The third pose is lost.
    for frame in frames:
        np.testing.assert_allclose(world_points(frame)[:, 2], 5, atol=0.01)
        assert 200 < len(world_points(frame)) < 300


def test_nerfstudio_and_arrays_give_the_same_world(tmp_path):
    same_view = np.diag([0.5, 0.5, 1]) @ COLOUR - [[0, 0, 0.25], [0, 0, 0.25], [0, 0, 0]]
    depths, entries = [wall_depth(number, same_view) for number in range(2)], []
    for number in (1, 0):
        pictures(1)[0].save(tmp_path / f"{number}.png")
        Image.fromarray(np.rint(5000 * depths[number]).astype(np.uint16)).save(tmp_path / f"d{number}.png")
        opengl = (pose(number) * [1, -1, -1, 1]).tolist()
        entries.append({"file_path": f"./{number}", "depth_file_path": f"d{number}.png", "transform_matrix": opengl})
    lens = {"w": 320, "h": 240, "fl_x": 400, "fl_y": 400, "cx": 159.5, "cy": 119.5}
    (tmp_path / "transforms.json").write_text(json.dumps(lens | {"frames": entries}), "utf-8-sig")
    arrays = geovlm.read_frames(geovlm.Capture(pictures(2), intrinsics=COLOUR, depths=depths, poses=[pose(0), pose(1)]))
    for media, scale in [(tmp_path, 5000), (tmp_path / "transforms.json", 0.0002)]:
        for found, expected in zip(geovlm.read_frames(media, depth_scale=scale), arrays, strict=True):
            np.testing.assert_allclose(world_points(found), world_points(expected), atol=1e-3)
            np.testing.assert_allclose(world_points(found)[:, 2], 5, atol=0.01)


@pytest.mark.parametrize("name", ["7scenes_redkitchen", "hololens_lounge"])
def test_real_captures_agree_between_frames(shared, name):
    one, other = geovlm.read_frames(shared / "media/rgbd" / name, 64)[20:22]
    points = moved(world_points(one), np.linalg.inv(other.pose))
    seen = other.depth.along(points)
    assert np.median(np.abs(seen - points[:, 2])[seen > 0]) < 0.02


@pytest.mark.parametrize(
    ("file", "content", "arguments", "cause"),
    [
        (None, "", ["--depth-scale", 1], "no room's"),
        (None, "", ["--depth-scale", 1e-6], "no room's"),
        (None, "", ["--depth-scale", 0], "positive"),
        ("pose/2.txt", "1 2 3", [], "4x4"),
        ("depth/2.png", "text", [], "2.png"),
        ("intrinsic/intrinsic_color.txt", "1170 0 647\n0 1170 484\n0 0 1", [], "do not fit an image of 160x120"),
        ("transforms.json", "{}", [], "not a nerfstudio capture"),
        (None, "", ["--point", "3,1,1"], "frames are 0 to 2"),
        (None, "", ["--point", "0,160,1"], "outside frame 0"),
        (None, "", ["--point", "0,1"], "FRAME,X,Y"),
    ],
)
def test_bad_captures_and_points(cli, scannet, file, content, arguments, cause):
    if file:
        (scannet / file).write_text(content)
    assert cli("frames", scannet, "--out", scannet.parent / "out", *arguments).refused(cause)


def test_points_are_drawn_as_spar_draws_them(tiny):
    frames = tiny().scene([Image.new("RGB", (300, 200))] * 2, points=[(1, 57, 113), (0, 100, 50)]).frames
    for frame, colour, centre in [(frames[1], (255, 0, 0), (113, 57)), (frames[0], (0, 0, 255), (50, 100))]:
        where = np.argwhere((np.asarray(frame.image) == colour).all(-1))
        assert (tuple(where.min(0) + 20), tuple(where.max(0) - 20)) == (centre, centre)


def test_locate(tiny, scannet, reply, tmp_path):
    asked = reply(LOCATED)
    found = tiny().scene(scannet).locate("the RED sofa")
    assert asked[0].text.startswith("Frame-0: Frame-1: Frame-2: Localize the first clear frame")
    assert "\nText: The red sofa\n" in asked[0].text
    assert (found.frame, found.box.to_numbers()) == (1, BOX)
    np.testing.assert_allclose(found.world_box.center, (pose(1) @ [0, 0, 3, 1])[:3])

    # The box's near face is 2.75 m away, so its sides are 36 pixels from the middle.
    changed = np.flatnonzero(np.asarray(found.draw()[1])[75].std(-1) > 10)
    assert (changed.min(), changed.max()) == pytest.approx((79.5 - 100 / 2.75, 79.5 + 100 / 2.75), abs=1)
    found.save(tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "000.png",
        "001.png",
        "002.png",
        "result.json",
        "scene.glb",
    }
    cloud, rods = trimesh.load(tmp_path / "out/scene.glb").geometry.values()
    np.testing.assert_allclose(cloud.vertices[:, 2], 5, atol=0.01)
    np.testing.assert_allclose(rods.bounds.mean(0), found.world_box.center, atol=0.01)


def test_a_box_behind_the_camera_is_not_drawn(tiny, reply):
    reply('{"frame": 0, "bbox_3d": [0, 0, -3, 1, 1, 1, 0, 0, 0]}')
    assert not np.asarray(tiny().scene(Image.new("RGB", (64, 48))).locate("a chair").draw()[0]).any()


def test_old_checkpoints_have_their_own_angles(tiny, reply):
    reply('{"frame": 0, "bbox_3d": [0, 0, 3, 1, 2, 3, 0.1, 0.5, 0.9]}')
    model = tiny()
    model.assembly.config = model.config.replace(box_angles="zxy")
    numbers = model.scene(pictures()).locate("a chair").to_dict()["bbox_3d"]
    np.testing.assert_allclose(numbers[6:], Rotation.from_euler("zxy", [0.1, 0.5, 0.9]).as_euler("ZXY"), atol=1e-6)


def test_describe(tiny, scannet, reply):
    asked = reply("A grey wall.")
    found = tiny().scene(scannet, points=[(2, 100, 80)]).describe()
    assert found.world_point[2] == pytest.approx(5, abs=0.01)
    pixel = COLOUR @ moved(np.array(found.world_point), np.linalg.inv(pose(3)))
    np.testing.assert_allclose(pixel[:2] / pixel[2], (100, 80))
    assert tiny().scene(pictures()).describe([0.2, 0.456, 2]).text == "A grey wall."
    assert asked[1].text == "Carefully watch the video and describe the object located at [0.2, 0.46, 2.0] in detail."
    for media, cause in [(scannet, "measured no depth"), (pictures(), "has no depth")]:
        with pytest.raises(geovlm.InputError, match=cause):
            tiny().scene(media, points=[(0, 5, 5)]).describe()


def test_the_commands(cli, base, photos, scannet, reply):
    model = ["--model", base("smolvlm-tiny")]
    entry = json.dumps({"label": "sofa", "bbox_3d": BOX})
    reply(f'```json\n[\n\t{entry},\n\t{entry},\n\t{{"label": "bed", "bbox_3d": [1, 2')
    [found] = cli("detect", photos / "a.png", *model, "--json", "--out", photos / "out").rows
    assert found["objects"] == [{"label": "sofa", "bbox_3d": BOX, "world_bbox_3d": None}] * 2
    assert ("frame 0" in found["coordinates"], "assumed" in found["camera"]["origin"]) == (True, True)
    assert json.loads((photos / "out/result.json").read_text()) == found
    assert cli("detect", scannet, *model).out.count("world") == 2
    assert cli("detect", photos / "a.png", *model, "--json", "--fov", 90).rows[0]["camera"]["focal"] == pytest.approx(
        [80, 80]
    )
    reply("A wall.")
    assert cli("describe", scannet, *model, "--point", "0,80,60").out == "A wall.\n"
    assert cli("describe", photos / "a.png", *model, "--at=-1,0,2", "--json").rows[0]["point"] == [-1, 0, 2]
    for malformed in ["It is by the door.", LOCATED, "__import__('os').abort()"]:
        reply(malformed)
        result = cli("locate", photos / "a.png", *model, "-q", "a bin", "--out", photos / "none")
        assert result.refused("did not reply with a frame from 0 to 0", malformed[:7])
    assert not (photos / "none").exists()


def test_a_photos_lens(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 24
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (360, 240)).save(tmp_path / "photo.jpg", exif=exif)
    camera = geovlm.read_frames(tmp_path / "photo.jpg")[0].camera
    assert (camera.size, camera.focal) == ((240, 360), pytest.approx((240, 240)))


def test_vggts_camera_head_matches_the_reference(shared):
    folder = shared / "golden/vggt/full"
    expected = load_file(folder / "expected.safetensors")
    found = cameras.estimate_cameras(
        full_size_weights(folder), expected["images"][0], Placement(torch.device("cpu"), torch.float32)
    )
    torch.testing.assert_close(found, expected["pose_enc"][0], atol=1e-4, rtol=0)
    focal = torch.tensor([28, 42]) / (found[:, 7:] / 2).tan()
    torch.testing.assert_close(focal, expected["intrinsics"][0][:, [1, 0], [1, 0]], atol=1e-3, rtol=0)


def test_estimated_fields_of_view_are_scaled_to_the_frames(tiny, base, monkeypatch):
    with pytest.raises(geovlm.InputError, match="no VGGT camera head"):
        _ = tiny().scene(pictures(), camera_model=base("vggt-tiny")).cameras
    monkeypatch.setattr(cameras, "estimate_cameras", lambda _, images, __: torch.full((len(images), 9), np.pi / 2))
    [camera] = tiny().scene(pictures(1), camera_model=base("vggt-tiny")).cameras
    assert camera.focal == pytest.approx((80, 60))
    assert Source.find(base("vggt-tiny")).name in camera.origin
