_target_: late_masker.LateMasker
tilt: 1.0  # 0 is even; at 1 the end of a row is masked twice as often as its start
