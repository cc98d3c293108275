# @package _global_
# CNCS as printed in "Complexity Search for Compressed Neural Networks".
defaults:
  - override /task: heli
  - override /method: cncs
  - override /network: elman
  - override /encoding: dct

network:
  neurons: 8
encoding:
  coefficients: 48
method:
  population: 16
  sigma: 0.3
  mirrored: false
  patience: 0
  learning_rate: 1.0
  ladder: false
  fewest_coefficients: 1
  draws: 2
  replacement: true
  generations: 1
  evaluations: 1
  memory: 0.0
  rescale: false
  exponent: 1.0
  kernel_width: 7.0
  upward: 1.0
  stall_exponent: 0.0
  validated: 10
validation:
  evaluations: 20
stop:
  iterations: 20000
runs: 20
