_target_: babylm.data.word_order.KeepOrder
