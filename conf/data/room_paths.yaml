# A walk of twelve frames through each of the generated rooms.
defaults: [/shared/clip_data, _self_]
_target_: normscope.families.depth.datasets.room_paths.load
image_size: [64, 64]
zoom: 1.0
rooms: 500  # A tenth each are for validation and test.
rooms_seed: 0
spec:
  rules:
    rooms: {ge: 3}
    rooms_seed: {ge: 0}
