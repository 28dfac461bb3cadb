"""Several images through one encoder: the model, embedding losses, and folders of classes."""
