"""Benchmarks of sampling frames from a long video."""

from fractions import Fraction

import av

import geovlm
import workload
from measure import measured

FRAMES, MINUTES, RATE = 32, 10, 30
_ENCODED_FRAMES = 750  # Three of x264's default groups of pictures. The rest of the video repeats them.


def _write_long(path):
    short = workload.write_video(path.with_name("short.mp4"), _ENCODED_FRAMES, (1920, 1080), rate=RATE)
    with av.open(str(path), "w") as long:
        stream = None
        for repeat in range(MINUTES * 60 * RATE // _ENCODED_FRAMES):
            with av.open(str(short)) as source:
                stream = stream or long.add_stream_from_template(source.streams.video[0])
                for packet in filter(lambda packet: packet.size, source.demux(video=0)):
                    shift = int(Fraction(repeat * _ENCODED_FRAMES, RATE) / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    long.mux(packet)


def _sampled(bench):
    path = bench.made("long.mp4", _write_long)
    read = geovlm.read_frames
    with measured("cpu") as cost:
        frames = read(path, FRAMES)
    return path, [frame.index for frame in frames], cost.seconds


def against_whole_decode(bench):
    path, indices, seconds = _sampled(bench)
    with measured("cpu") as baseline, av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        [frame.to_ndarray(format="rgb24") for n, frame in enumerate(container.decode(video=0)) if n in indices]
    return {"ratio": baseline.seconds / seconds, "seconds": seconds, "baseline_seconds": baseline.seconds}


def against_decord(bench):
    try:
        import decord
    except ImportError:
        return {"ratio": None, "skipped": "pip install decord"}
    path, indices, seconds = _sampled(bench)
    with measured("cpu") as baseline:
        decord.VideoReader(str(path)).get_batch(indices).asnumpy()
    return {"ratio": baseline.seconds / seconds, "seconds": seconds, "baseline_seconds": baseline.seconds}
