# Removes the sentences that filter.path lists.
_target_: babylm.corpus.filters.Listed
