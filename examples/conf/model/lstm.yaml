_target_: lstm.Lstm
width: 256
layers: 2
dropout: 0.1
