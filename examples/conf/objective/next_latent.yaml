_target_: next_latent.NextLatent
weight: 2.0
inner: 256  # RecGPT has 5,120
