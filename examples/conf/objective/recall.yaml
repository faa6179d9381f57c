_target_: recall_loss.Recall
weight: 0.1
