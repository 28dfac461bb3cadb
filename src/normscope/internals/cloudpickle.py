"""What normscope needs of cloudpickle beyond its public interface."""

from typing import Any

import cloudpickle
from cloudpickle.cloudpickle import _make_skeleton_class, _make_skeleton_enum


class CopyingPickler(cloudpickle.Pickler):
    """Its classes load as copies.

    cloudpickle gives each class of a notebook a random id. Loading it in the same process then
    overwrites the methods of the original, and no two kernels store a class alike.
    """

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or reduced[0] not in (
            _make_skeleton_class,
            _make_skeleton_enum,
        ):
            return reduced
        *arguments, _class_id, extra = reduced[1]
        return (reduced[0], (*arguments, None, extra), *reduced[2:])
