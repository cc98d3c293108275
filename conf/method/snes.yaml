name: snes
population: null # genomes per generation
sigma: null # the initial standard deviation
mirrored: null # whether to sample in pairs z, -z
patience: null # generations without an improvement before a restart; 0: never restart
smoothing: null # generations over which the best fitness is averaged to detect an improvement
learning_rate: null # of the mean; 1 is the published rule
weight_decay: null # the fraction of the mean that each generation removes
