_target_: null
order: null  # these two are here so that one sweep can mix this option with others
pacing: null
