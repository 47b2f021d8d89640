"""Videos, photos, folders and arrays become upright frames, or one clear error."""

import io
import subprocess
import sys
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import geovlm
from geovlm.media import Sampling

BITS = 12


def numbered(number):
    """A frame that spells its number in black and white stripes."""
    stripes = 255 * (number >> np.arange(BITS) & 1).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(stripes.repeat(8)[None, :, None], (32, 8 * BITS, 3)))


def numbers(frames):
    return [int((np.asarray(frame.image)[16, 4::8, 1] > 127) @ 2 ** np.arange(BITS)) for frame in frames]


def write_clip(file, stamps, codec="libx264", format=None, draw=numbered, prepare=None, options=None, rate=30):
    with av.open(file if isinstance(file, io.IOBase) else str(file), "w", format, options=options) as container:
        height, width, _ = draw(0).shape
        stream = container.add_stream(codec, rate, {"g": "12"}, width=width, height=height, pix_fmt="yuv420p")
        if prepare:
            prepare(stream)
        for number, stamp in enumerate(stamps):
            frame = av.VideoFrame.from_ndarray(draw(number), "rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file


def pixels(media, **options):
    return np.stack([np.asarray(frame.image, float) for frame in geovlm.read_frames(media, **options)])


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("clip.mp4", "libx264"),
        ("CLIP.MOV", "libx265"),
        ("clip.mkv", "libx264"),
        ("clip.webm", "libvpx-vp9"),
        ("clip.ts", "libx264"),
        ("clip.avi", "libx264"),
        ("clip.avi", "mpeg4"),
        ("clip.flv", "libx264"),
        ("raw.h264", "libx264"),
        ("a: 100%d.mp4", "libx264"),
    ],
)
def test_every_container_is_sampled_evenly(tmp_path, name, codec):
    frames = geovlm.read_frames(write_clip(tmp_path / name, range(102), codec), 8)
    assert numbers(frames) == [frame.index for frame in frames] == [0, 14, 28, 43, 57, 72, 86, 101]
    assert frames[-1].seconds == pytest.approx(101 / 30, abs=0.01)


def test_a_stream_without_count_or_duration(tmp_path):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    (tmp_path / "piped.webm").write_bytes(write_clip(Pipe(), range(40), "libvpx-vp9", "webm").getvalue())
    assert numbers(geovlm.read_frames(tmp_path / "piped.webm", 2)) == [0, 39]


def test_a_variable_frame_rate_is_sampled_in_time(tmp_path):
    stamps = [*range(60), *range(60, 121, 6)]  # Two seconds at 30 frames a second, then two at 5.
    frames = geovlm.read_frames(write_clip(tmp_path / "clip.mp4", stamps), 5)
    assert [frame.seconds for frame in frames] == pytest.approx([0, 1, 2, 3, 4])
    assert numbers(frames) == [0, 30, 60, 65, 70]


@pytest.mark.parametrize("length", [1, 3, 9])
def test_a_short_clip_gives_each_frame_once(tmp_path, length):
    assert numbers(geovlm.read_frames(write_clip(tmp_path / "clip.mp4", range(length)), 32)) == list(range(length))


def test_sampling_gives_distinct_frames_from_first_to_last():
    random = np.random.default_rng(0)
    for _ in range(300):
        times = np.cumsum(random.geometric(random.uniform(0.01, 1), random.integers(2, 60)) ** 2)
        count = int(random.integers(2, 40))
        chosen = Sampling().choose(times, count)
        assert len(chosen) == min(count, len(times))
        assert (chosen[0], chosen[-1]) == (0, len(times) - 1)
        assert (np.diff(chosen) > 0).all()


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write the tag")
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrices(tmp_path, quarter_turns, mirrored):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16] = 255

    def tag(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=mirrored)

    shown = np.rot90(stored, quarter_turns)[:, :: -1 if mirrored else 1]
    [found] = pixels(write_clip(tmp_path / "clip.mp4", [0], draw=lambda _: stored, prepare=tag))
    assert np.abs(found - shown).mean() < 3


def test_pixels_that_are_not_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    assert geovlm.read_frames(write_clip(tmp_path / "clip.mp4", [0], prepare=widen))[0].image.size == (192, 32)


# The signal of an 18% grey card and of white paper, from ITU-R BT.2408.
@pytest.mark.parametrize(("transfer", "grey", "white"), [(18, 0.38, 0.75), (16, 0.38, 0.58)], ids=["HLG", "PQ"])
def test_hdr_is_tone_mapped(tmp_path, transfer, grey, white):
    def tag(stream):
        stream.codec_context.pix_fmt, stream.codec_context.color_trc = "yuv420p10le", transfer

    signal = np.repeat(np.uint8([0, 255 * grey, 255 * white, 255]), 16)
    picture = np.ascontiguousarray(np.broadcast_to(signal[None, :, None], (32, 64, 3)))
    [found] = pixels(write_clip(tmp_path / "clip.mp4", [0], draw=lambda _: picture, prepare=tag))
    black, card, paper, highlight = found[16, 8::16, 1]
    assert black < 5
    assert card == pytest.approx(255 * (26 / 203) ** (1 / 2.4), abs=4)
    assert 225 < paper < highlight


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory of a process from /proc")
def test_an_hour_needs_no_more_memory_than_a_minute(tmp_path):
    def peak_megabytes(seconds):
        clip = write_clip(tmp_path / f"{seconds}.mp4", range(seconds * 2), "mpeg4", rate=2)
        script = f"import geovlm; geovlm.read_frames({str(clip)!r}); print(open('/proc/self/status').read())"
        status = subprocess.check_output([sys.executable, "-c", script], text=True)
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    assert peak_megabytes(3600) < peak_megabytes(60) + 5  # Its frames would take 63.


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientations(tmp_path, orientation, suffix):
    upright = np.zeros((16, 24, 3), np.uint8)
    upright[:8, :8] = 255
    turned = upright.transpose(1, 0, 2)
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [turned, turned[::-1], turned[::-1, ::-1], turned[:, ::-1]]
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored[orientation - 1]).save(path := tmp_path / f"photo{suffix}", exif=exif, quality=95)
    with Image.open(path) as opened:
        assert np.abs(pixels([path, opened]) - upright).mean() < 3


def test_pixel_formats():
    grey = np.full((4, 6), 100, np.uint8)
    colour = grey[..., None].repeat(3, 2)
    same = [grey, colour, colour / 255, colour.transpose(2, 0, 1)[:, :, :], grey.astype(np.uint16) * 257]
    same += [Image.fromarray(grey.astype(np.uint16) * 257), Image.fromarray(colour).convert("CMYK")]
    assert (pixels(same) == 100).all()
    assert (pixels(Image.new("RGBA", (4, 4), (0, 0, 0, 0))) == 255).all()


def test_folders_are_in_natural_order(tmp_path):
    for number, name in enumerate(["frame_1.png", "Frame_2.JPG", "frame_10.png", "frame_100.webp"]):
        Image.fromarray(numbered(number)).save(tmp_path / name)
    for litter in ("._frame_1.png", "notes.txt", "Thumbs.db"):
        (tmp_path / litter).write_text("litter")
    assert numbers(geovlm.read_frames(tmp_path)) == [0, 1, 2, 3]
    assert numbers(geovlm.read_frames(tmp_path, 2)) == [0, 3]


def test_photos_are_all_kept_and_videos_share_the_rest(tmp_path):
    photos = [numbered(100 + number) for number in range(12)]
    assert numbers(geovlm.read_frames(photos)) == list(range(100, 112))
    assert numbers(geovlm.read_frames(photos, 2)) == [100, 111]
    short, long = write_clip(tmp_path / "short.mp4", range(2)), write_clip(tmp_path / "long.mp4", range(31))
    assert numbers(geovlm.read_frames([short, photos[0], long], 7)) == [0, 1, 100, 0, 10, 20, 30]


def test_frames_command(cli, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", range(21))
    assert cli("frames", clip, "--out", tmp_path / "out", "--frames", 3).status == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["000.png", "001.png", "002.png"]
    assert numbers(geovlm.read_frames(tmp_path / "out")) == [0, 10, 20]
    assert cli("frames", clip, "--out", tmp_path / "out").refused("already exists")
    assert cli("frames", clip, "--out", tmp_path / "many", "--frames", 257).refused("limit of 256")


def half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def noise(number):
    return np.random.default_rng(number).integers(0, 256, (64, 64, 3), np.uint8)


def write_sound(path):
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))


BAD_FILES = {
    "missing.mp4": (lambda path: None, "no such file"),
    "empty.mp4": (lambda path: path.touch(), "empty"),
    "folder": (lambda path: path.mkdir(), "no images"),
    "notes.txt": (lambda path: path.write_text("Not media.\n" * 500), "not a video or image"),
    "notes.jpg": (lambda path: path.write_text("Not media."), "not a readable image"),
    "list.mp4": (lambda path: path.write_text("ffconcat version 1.0\nfile good.mp4\n"), "not a video or image"),
    "sound.wav": (write_sound, "no video stream"),
    "cut.jpg": (lambda path: (Image.fromarray(noise(0)).save(path), half(path)), "truncated"),
    "cut.mp4": (lambda path: half(write_clip(path, range(90), draw=noise)), "truncated"),
    "cut.mkv": (lambda path: half(write_clip(path, range(90), draw=noise)), "truncated"),
    "streamable.mp4": (
        lambda path: half(write_clip(path, range(90), draw=noise, options={"movflags": "faststart"})),
        "truncated",
    ),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files(cli, tmp_path, name):
    make, cause = BAD_FILES[name]
    good = write_clip(tmp_path / "good.mp4", range(3))
    make(tmp_path / name)
    before = set(tmp_path.iterdir())
    assert cli("frames", good, tmp_path / name, "--out", tmp_path / "out").refused(name, cause)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("media", [[], 3, np.zeros((6, 5, 7)), np.full((4, 4, 3), 200.0), np.zeros((0, 4, 4, 3))])
def test_bad_values(media):
    with pytest.raises(geovlm.InputError):
        geovlm.read_frames(media)


def test_real_awkward_files(shared):
    folder = shared / "media/awkward"
    counts = {"iphone_dolbyvision_hevc10_rot90.MOV": 4, "android_vfr_fullrange.mp4": 7}
    for path in folder.iterdir():
        frames = geovlm.read_frames(path)
        assert len(frames) == counts.get(path.name, 8 if path.suffix in (".mp4", ".webm") else 1), path
        assert np.asarray(frames[-1].image).std() > 5, path
    assert len(geovlm.read_frames(folder / "editlist_preroll.mp4", 32)) == 16
    assert geovlm.read_frames(folder / "iphone_dolbyvision_hevc10_rot90.MOV", 1)[0].image.size == (720, 1280)
    twins = [("room_upright.mp4", "room_rot90_metadata.mp4"), ("cmyk.jpg", "cmyk_reference_rgb.jpg")]
    twins += [("exif_orientation_1.jpg", f"exif_orientation_{number}.jpg") for number in (2, 3, 6)]
    for one, other in twins:
        assert np.abs(pixels(folder / one) - pixels(folder / other)).mean() < 6, other


def test_tags_that_are_not_utf8(tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", range(6))
    clip.write_bytes(clip.read_bytes().replace(b"Lavf", b"K\xfcch").replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert numbers(geovlm.read_frames(clip)) == list(range(6))


@pytest.mark.parametrize("name", ["side-by-side.mp4", "in-order.mkv"])
def test_sampled_frames_equal_those_of_a_whole_decode(tmp_path, name):
    def long_groups(stream):
        stream.codec_context.options = {"g": "60", "bf": "3", "b_strategy": "0"}

    clip = write_clip(tmp_path / name, range(200), prepare=long_groups)
    with av.open(str(clip)) as container:
        whole = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    for count in (3, 17, 64, 150):
        for frame in geovlm.read_frames(clip, count):
            assert np.array_equal(frame.image, whole[frame.index])
