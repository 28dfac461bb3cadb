"""The table of tasks that `data.task` chooses from. It loads no TensorFlow."""

from dataclasses import dataclass

from normscope.families.taskonomy import geometry, inputs, maps, metrics, targets
from normscope.families.taskonomy.targets import dense, depth, geometric, probabilities, segments


@dataclass(frozen=True)
class ViewTask:
    target: targets.Target
    loss: str  # An option of the `loss` group.
    metric: metrics.Metric
    sees: inputs.Inputs = inputs.IMAGE

    @property
    def gives(self) -> list[str]:
        triplet = ["pose_triplet"] if self.loss == "pose_triplet" else []
        return ["image" if self.sees.count == 1 else "images", self.target.kind, *triplet]


_OBJECTS = probabilities("class_object", targets.read_objects, 1000)
_PLACES = probabilities("class_scene", targets.read_places, 63)
_LAYOUT = geometric(geometry.room_layouts, 9, geometry.LAYOUT_SCALE)
_AXES = geometric(geometry.vanishing_points, 9, None)
_FIXATED_POSE = geometric(geometry.relative_poses, 6, geometry.FIXATED_POSE_SCALE)
_FREE_POSE = geometric(geometry.relative_poses, 6, geometry.FREE_POSE_SCALE)
_THREE_POSES = geometric(geometry.relative_poses, 18, geometry.FIXATED_POSE_SCALE)
_EDGES_2D = dense("edge_texture", maps.texture_edges, masked=False)
_KEYPOINTS_2D = dense("keypoints2d", maps.texture_keypoints, masked=False)

# fmt: off
TASKS = {
    "class_1000":       ViewTask(_OBJECTS, "soft_softmax", metrics.CLASSES),
    "class_places":     ViewTask(_PLACES, "soft_softmax", metrics.CLASSES),
    "room_layout":      ViewTask(_LAYOUT, "mse", metrics.LAYOUT),
    "vanishing_point":  ViewTask(_AXES, "mse", metrics.AXES),
    "fix_pose":         ViewTask(_FIXATED_POSE, "l2_norm", metrics.POSES, inputs.FIXATED_PAIR),
    "non_fixated_pose": ViewTask(_FREE_POSE, "l2_norm", metrics.POSES, inputs.OVERLAPPING_PAIR),
    "ego_motion":       ViewTask(_THREE_POSES, "pose_triplet", metrics.POSES, inputs.FIXATED_TRIPLE),
    "point_match":      ViewTask(targets.SAME_POINT, "sparse_softmax", metrics.MATCH, inputs.MATCH_OR_NOT),
    "jigsaw":           ViewTask(targets.PERMUTATION, "sparse_softmax", metrics.CLASSES, inputs.TILES),
    "rgb2depth":        ViewTask(depth("depth_zbuffer"), "masked_l1", metrics.DEPTH),
    "rgb2mist":         ViewTask(depth("depth_euclidean"), "masked_l1", metrics.DEPTH),
    "rgb2sfnorm":       ViewTask(dense("normal", maps.normals, 3), "masked_l1", metrics.NORMALS),
    "reshade":          ViewTask(dense("reshading", maps.grey), "masked_l1", metrics.VALUES),
    "curvature":        ViewTask(dense("principal_curvature", maps.curvature, 2), "masked_l2", metrics.VALUES),
    "edge2d":           ViewTask(_EDGES_2D, "masked_l1", metrics.VALUES),
    "edge3d":           ViewTask(dense("edge_occlusion", maps.occlusion_edges), "masked_l1", metrics.VALUES),
    "keypoint2d":       ViewTask(_KEYPOINTS_2D, "masked_l1", metrics.VALUES),
    "keypoint3d":       ViewTask(dense("keypoints3d", maps.grey), "masked_l1", metrics.VALUES),
    "autoencoder":      ViewTask(targets.IMAGE, "masked_l1", metrics.IMAGE),
    "denoise":          ViewTask(targets.IMAGE, "masked_l1", metrics.IMAGE, inputs.NOISY_IMAGE),
    "inpainting_whole": ViewTask(targets.IMAGE, "masked_l1", metrics.IMAGE, inputs.HOLED_IMAGE),
    "colorization":     ViewTask(targets.COLOURS, "colour_softmax", metrics.COLOURS, inputs.GREY_IMAGE),
    "segment2d":        ViewTask(segments("segment_unsup2d"), "pixel_pair", metrics.SEGMENTS),
    "segment25d":       ViewTask(segments("segment_unsup25d"), "pixel_pair", metrics.SEGMENTS),
    "segmentsemantic":  ViewTask(targets.SEMANTIC, "pixel_softmax", metrics.PIXEL_CLASSES),
}
# fmt: on

CLASSIFICATION = ViewTask(targets.CLASS, "sparse_softmax", metrics.CLASSES)

_NOT_RENDERED = ("class_1000", "class_places", "curvature", "keypoint2d", "keypoint3d")
ROOM_TASKS = {name: task for name, task in TASKS.items() if name not in _NOT_RENDERED}
IMAGE_TASKS = {
    name: TASKS[name]
    for name in ("autoencoder", "denoise", "inpainting_whole", "jigsaw", "colorization")
}
PAIRED_TASKS = {name: TASKS[name] for name in ("rgb2depth", "rgb2sfnorm", "segmentsemantic")}
