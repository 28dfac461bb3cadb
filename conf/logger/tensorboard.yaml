dashboards: [tensorboard]
