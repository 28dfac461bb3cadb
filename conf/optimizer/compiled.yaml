# What a model of model=keras was compiled with. One that is not compiled gets adam.
defaults: [adam]
