# For depth from video, where a larger rate can blank the depth map early on.
defaults: [adam, _self_]
learning_rate: 0.001
