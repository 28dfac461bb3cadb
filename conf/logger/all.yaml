dashboards: [tensorboard, wandb]
