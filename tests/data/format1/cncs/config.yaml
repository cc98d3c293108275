task:
  name: pole
  poles: 2
  markov: true
  force: 10.0
  first_angle: 4.0156035
  steps: 1000
  precision: float32
conditions:
  delay: 0
  ranges: {}
method:
  name: cncs
  population: 6
  sigma: 1.2
  mirrored: true
  patience: 10
  smoothing: 1
  learning_rate: 1.5
  ladder: true
  fewest_coefficients: 2
  draws: 1
  replacement: false
  generations: 5
  evaluations: 0
  memory: 0.5
  rescale: true
  exponent: 4.0
  kernel_width: 0.4
  upward: 4.0
  stall_exponent: 0.5
  converged_sigma: 0.01
  validated: 3
network:
  name: frnn
  neurons: 1
encoding:
  name: dct
  coefficients: null
  scaling: uns
stop:
  iterations: 5
  evaluations: null
  fitness: 1000.0
  seconds: null
validation:
  every: null
  evaluations: 50
  held_out: 500
seed: 0
runs: 1
device: auto
