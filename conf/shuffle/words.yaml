_target_: babylm.data.word_order.ShuffleLines
unit: words
initial_seed_salt: "0"  # another salt gives other permutations
batch_dependent_seed: true  # false: a row is permuted alike in every epoch
example_dependent_seed: true  # false: the rows of a batch share one seed
