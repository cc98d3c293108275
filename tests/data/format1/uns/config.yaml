task:
  name: ball
  goal: 10.0
  torque: 5.0
  friction: 2.5
  steps: 1000
  precision: float64
conditions:
  delay: 0
  ranges: {}
method:
  name: uns
  alpha: 20.0
  fewest_neurons: 2
  block_size: 32768
network:
  name: frnn
  neurons: 2
encoding:
  name: dct
  coefficients: null
  scaling: uns
stop:
  iterations: 4
  evaluations: null
  fitness: 10.0
  seconds: null
validation:
  every: null
  evaluations: 50
  held_out: 500
seed: 0
runs: 1
device: auto
