# @package _global_
# normscope claims and fills the run directory, so Hydra writes nothing into it.
defaults:
  - override /hydra/job_logging: none
  - _self_

hydra:
  output_subdir: null
  job:
    name: train
  run:
    dir: outputs/${hydra:runtime.choices.model}/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: outputs/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: ${hydra.job.num}
  help:
    app_name: python src/train.py
    template: |
      Train a model and log its norms to TensorBoard and W&B.

      usage: ${hydra.help.app_name} [-m] [GROUP=OPTION ...] [KEY=VALUE ...]

      Groups and their options:

      $APP_CONFIG_GROUPS
      Examples:

        ${hydra.help.app_name} model=vqa_recurrent
        ${hydra.help.app_name} model=vqa_recurrent data=daquar data.root=~/data/daquar
        ${hydra.help.app_name} model=keras model.factory=mine.make data=arrays data.root=mine.npz
        ${hydra.help.app_name} model=vqa_attention optimizer=sgd optimizer.learning_rate=0.1
        ${hydra.help.app_name} collections=full collections.every=10 trainer.steps=200
        ${hydra.help.app_name} -m seed=0,1,2 model.num_steps=2,4
        ${hydra.help.app_name} resume=outputs/vqa_recurrent/RUN
        ${hydra.help.app_name} fork=outputs/vqa_recurrent/RUN fork_step=500 schedule=constant

      Flags:

        --cfg job          print every key of the composed config, and stop
        --config-dir DIR   also take options from your own folder of groups
        -m, --multirun     run each combination of the comma-separated values
        --trust            resume a run or sweep that names classes outside normscope
        --allow-changed-code
                           resume, or transfer from, a run whose code you have edited
        --hydra-help       list Hydra's other flags

      docs/configuration.md describes every key.
