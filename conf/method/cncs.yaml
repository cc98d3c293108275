name: cncs
# The SNES of each complexity class.
population: null # genomes per generation
sigma: null # the initial standard deviation
mirrored: null # whether to sample in pairs z, -z
patience: null # generations without an improvement before a restart; 0: never restart
smoothing: null # generations over which the best fitness is averaged to detect an improvement
learning_rate: null # of the mean; 1 is the published rule
weight_decay: null # the fraction of the mean that each generation removes
# The search over classes.
growth: null # true: search the classes in order, each from the previous one's solution; false: sample them
episodes: null # with growth: evaluations of each genome in a generation
tolerance: null # with growth: a gain of fitness that is worth neither more search nor a larger class
ladder: null # true: sizes double from class to class; false: every size is a class
fewest_coefficients: null # of the smallest class
draws: null # classes sampled per iteration
replacement: null # whether an iteration can sample a class twice
generations: null # per sampled class
evaluations: null # of a class's new mean, for its fitness; 0: use the best of each generation
memory: null # the weight of a class's previous fitness in its new one
rescale: null # whether to scale class fitness to 0..1
exponent: null # applied to class fitness
kernel_width: null # the standard deviation of the Gaussian kernel, in size indices
upward: null # its multiplier towards larger sizes
stall_exponent: null # a class's weight is divided by (1 + draws without an improvement) to this power
converged_sigma: null # a class whose standard deviations are all below this is not sampled again
validated: null # the number of classes that enter a validation
