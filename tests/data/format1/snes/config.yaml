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
  name: snes
  population: 6
  sigma: 1.2
  mirrored: true
  patience: 10
  smoothing: 1
  learning_rate: 1.5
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
