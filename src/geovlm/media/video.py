"""Chosen frames of a video file. Headers are not trusted: the frames are counted from the packets."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count, groupby
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from PIL import Image

from geovlm.ahead import ahead
from geovlm.boxes import Camera
from geovlm.errors import InputError, blame
from geovlm.media import hdr
from geovlm.media.frame import Frame
from geovlm.media.images import check_pixels

# FFmpeg also plays text files, and playlists that name other files and URLs. Sound formats are
# listed so that they are refused for what they lack.
_CONTAINERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,nut,gif,ivf,obu,h264,hevc,m4v,mpegvideo,yuv4mpegpipe,"
    "wav,mp3,flac,aac"
)
_LENS_TAG = "com.apple.quicktime.camera.focal_length.35mm_equivalent"
_SLACK_SECONDS, _SLACK_SHARE = 1.0, 0.1  # How much shorter than its header says a whole file may be.
# Tags that are not UTF-8 are common. From version 19 PyAV reads them unasked, and has no such option.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_MOST_HELD_PIXELS = 2**23  # By one of the threads that decode side by side.
Numbered = Iterator[tuple[int, av.VideoFrame]]


class Video:
    """The timeline of a video file, read without decoding."""

    def __init__(self, path: Path) -> None:
        self.path = path
        stamps, keyframes = array("q"), array("q")
        self._stamped = True
        with self._open() as (container, stream):
            end, cut_short = 0.0, False
            for packet in container.demux():
                if not packet.size:
                    continue
                cut_short = packet.is_corrupt
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream_index != stream.index:
                    continue
                self._stamped &= packet.pts is not None
                if packet.is_keyframe:
                    keyframes.append(packet.pts or 0)
                if keyframes and not packet.is_discard:
                    stamps.append(packet.pts or 0)
            promised = (container.duration or 0) / av.time_base
            if cut_short or (end and promised - end > max(_SLACK_SECONDS, _SLACK_SHARE * promised)):
                raise InputError(f"{path}: the video is truncated: it ends at {end:.1f} s of {promised:.1f} s")
            if not stamps:
                raise InputError(f"{path}: the video holds no frames")
            # Raw streams carry no times, and AVI's are in decoding order: there, frames are counted.
            self._stamped &= container.format.name != "avi"
            # Other containers may have to be read through to seek.
            self._indexed = self._stamped and "mov" in container.format.name
            self.pixels = stream.codec_context.width * stream.codec_context.height
            self._lens = (container.metadata | stream.metadata).get(_LENS_TAG)
            self._keyframes = np.sort(keyframes)
            self._stamps = np.arange(len(stamps))
            self._tick = 1 / float(stream.guessed_rate or 25)
            if self._stamped:
                self._stamps = np.unique(stamps)
                self._stamps = self._stamps[self._stamps >= self._keyframes[0]]
                self._tick = float(stream.time_base or 0)

    def __len__(self) -> int:
        return len(self._stamps)

    @property
    def ticks(self) -> np.ndarray:
        """Every frame's time since the first, in the file's own whole units."""
        return self._stamps - self._stamps[0]

    @property
    def duration(self) -> float:
        return self.seconds(-1) * len(self) / max(1, len(self) - 1)

    def seconds(self, index: int) -> float:
        return float(self._stamps[index] - self._stamps[0]) * self._tick

    def decode(self, indices: Sequence[int]) -> Iterator[Frame]:
        """The frames at increasing `indices`, upright and in display proportions."""
        runs = [list(run) for _, run in groupby(indices, self._keyframe_before)] if self._indexed else []
        if len(runs) > 1 and max(map(len, runs)) * self.pixels <= _MOST_HELD_PIXELS:
            # After each seek, FFmpeg's own threads stand idle for a while.
            return chain.from_iterable(ahead(lambda run: list(self._decode(run, "NONE")), runs))
        return self._decode(indices, "AUTO")

    def _keyframe_before(self, index: int) -> int:
        return int(np.searchsorted(self._keyframes, self._stamps[index], side="right")) - 1

    def _decode(self, indices: Sequence[int], threading: str) -> Iterator[Frame]:
        with self._open() as (container, stream):
            stream.codec_context.thread_type = threading
            position = index = 0

            def numbered() -> Numbered:
                return self._numbered(container, stream, lambda: self._stamps[index])

            frames = numbered()
            for index in indices:
                if self._stamped:
                    keyframe = self._keyframe_before(index)
                    if self._keyframes[keyframe] > self._stamps[position]:
                        frames = self._seek(container, stream, keyframe, numbered)
                found = next(((number, frame) for number, frame in frames if number >= index), None)
                if found is None or found[0] != index or found[1].is_corrupt:
                    raise InputError(f"{self.path}: the video is damaged or truncated at frame {index}")
                position = index
                image = _picture(found[1], stream)
                yield Frame(image, str(self.path), index, self.seconds(index), Camera.from_35mm(image.size, self._lens))

    def _numbered(self, container: InputContainer, stream: VideoStream, wanted: Callable[[], int]) -> Numbered:
        """Frames with their numbers. Of those before the stamp `wanted()`, some that no other needs are left out."""
        # Only H.264 marks such frames so that no frame at all depends on them.
        skips, counted = self._stamped and stream.codec_context.name == "h264", count()
        for packet in container.demux(stream):
            if skips:
                early = packet.pts is not None and packet.pts < wanted()
                stream.codec_context.skip_frame = "NONREF" if early else "DEFAULT"
            for frame in stream.decode(packet):
                if not self._stamped:
                    yield next(counted), frame
                elif frame.pts is not None:
                    yield int(np.searchsorted(self._stamps, frame.pts, side="right")) - 1, frame

    def _seek(
        self, container: InputContainer, stream: VideoStream, keyframe: int, numbered: Callable[[], Numbered]
    ) -> Numbered:
        """Decode from a keyframe or earlier. Containers without an index may land late, so then step back."""
        for earlier in range(keyframe, -2, -1):
            container.seek(int(self._keyframes[earlier]) if earlier >= 0 else 0, stream=stream)
            frames = numbered()
            first = next(frames, None)
            if first and first[0] >= 0 and self._stamps[first[0]] <= self._keyframes[keyframe]:
                yield first
                yield from frames
                return

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
        try:
            container = av.open(str(self.path.absolute()), "r", container_options=options, **_ANY_TAGS)
        except av.FFmpegError as error:
            raise InputError(f"{self.path}: not a video or image, or a truncated one") from error
        with container, blame(f"{self.path}: the video is damaged or truncated", av.FFmpegError):
            cover_art = av.stream.Disposition.attached_pic
            streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
            if not streams:
                raise InputError(f"{self.path}: the file has no video stream")
            if (codec := streams[0].codec_context) is None or not codec.width:
                raise InputError(f"{self.path}: the video is damaged, or its codec is not supported")
            check_pixels(codec.width, codec.height, self.path)
            yield container, streams[0]


def _picture(frame: av.VideoFrame, stream: VideoStream) -> Image.Image:
    if (transfer := stream.codec_context.color_trc) in (hdr.PQ, hdr.HLG):
        image = Image.fromarray(hdr.tone_map(frame.to_ndarray(format="rgb48le"), transfer))
    else:
        image = Image.fromarray(frame.to_ndarray(format="rgb24"))
    if (pixel_aspect := stream.sample_aspect_ratio) and pixel_aspect != 1:
        width = round(image.width * pixel_aspect)
        check_pixels(width, image.height, stream.container.name)
        image = image.resize((width, image.height), Image.Resampling.BICUBIC)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    # The matrix sends (x, y) to (a x + c y, b x + d y), which covers mirrored clips as well as turned ones.
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
    if abs(b) > abs(a):
        image, a, d = image.transpose(Image.Transpose.TRANSPOSE), c, b
    if a < 0:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if d < 0 else image
