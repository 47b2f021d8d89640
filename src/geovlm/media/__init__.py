"""Videos, photos, folders, RGB-D captures, PIL images and arrays, as upright RGB frames."""

from geovlm.media.capture import Capture
from geovlm.media.footage import DEFAULT_FRAMES, MAX_FRAMES, Footage, Media, read_frames
from geovlm.media.frame import Frame
from geovlm.media.sampling import Sampling

__all__ = ["DEFAULT_FRAMES", "MAX_FRAMES", "Capture", "Footage", "Frame", "Media", "Sampling", "read_frames"]
