# What the columns of your own tables mean, where their names and cells leave that open.
text: null  # the column with each row's word, region or sentence
item: null  # those that tell one text from another, such as [story]; [] for one running text
conditions: null  # those that tell an item's sentences apart, such as [filler,gap]
position: null  # the one that numbers the words or regions of a text
measures: null  # of reading time, such as [FFD,gaze]
frequency: null  # of each word, as a count or its logarithm
missing_words: refuse  # skip: words whose rows were removed are left out of the contexts too
spillover: 3  # how many words before each the regression for held-out likelihood takes in
good: null  # these two name the columns of pairs
bad: null
first: null  # good or bad: which comes first in a text file of pairs on alternate lines
