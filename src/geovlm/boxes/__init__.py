"""Oriented boxes and cameras. Lengths are metres; a camera's axes are x right, y down and z forward."""

from geovlm.boxes.box import Angles, Box
from geovlm.boxes.camera import Camera
from geovlm.boxes.overlap import best_match, iou

__all__ = ["Angles", "Box", "Camera", "best_match", "iou"]
