dashboards: [wandb]
