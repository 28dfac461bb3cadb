_target_: normscope.training.schedules.Constant
