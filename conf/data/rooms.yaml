# Generated rooms with furniture, each seen in four views of three points.
defaults: [/shared/task_data, _self_]
_target_: normscope.families.taskonomy.datasets.rooms.load
rooms: 800  # A tenth each are for validation and test.
rooms_seed: 0
normal_axes: taskonomy  # x right, y down, z away. Or y_up: x right, y up, z towards the viewer.
spec:
  task_table: normscope.families.taskonomy.tasks.ROOM_TASKS
  rules:
    rooms: {ge: 3}
    normal_axes: {choices: [taskonomy, y_up]}
    rooms_seed: {ge: 0}
