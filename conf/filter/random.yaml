# The control: removes as many tokens as filter.pattern or filter.path would, from other sentences.
_target_: babylm.corpus.filters.pattern_or_listed
control: true
