# Removes the sentences in which filter.pattern is found.
_target_: babylm.corpus.filters.Pattern
