# Stands for the loss that `data.task` names in its table. That option's keys then apply.
_target_: normscope.interface.Loss
