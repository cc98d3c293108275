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
  name: shrink
network:
  name: frnn
  neurons: 1
controller: 9cbb4cf6c9f8cd20
tolerance: null
max_bits: null
seed: 0
device: auto
stop:
  iterations: 3
  evaluations: null
  fitness: null
  seconds: null
