# Generated rooms with furniture, each seen in four views of three points.
defaults: [/shared/task_data, _self_]
_target_: normscope.families.taskonomy.datasets.rooms.load
rooms: 800  # A tenth each are for validation and test.
rooms_seed: 0
spec:
  task_table: normscope.families.taskonomy.tasks.ROOM_TASKS
  rules:
    rooms: {ge: 3}
    rooms_seed: {ge: 0}
