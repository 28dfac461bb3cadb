# The learning rate that a model of model=keras was compiled with. One that is not gets cosine.
defaults: [cosine]
