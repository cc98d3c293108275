name: shuffled
coefficients: null
scaling: null # orthonormal or uns
seed: null # null: each run draws from its own seed
