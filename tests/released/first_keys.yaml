# The keys that each command and class had when it was first shipped. A new class gets a line.
# Never change a line: later keys and names belong in babylm/config/upgrade.py.
commands:
  train: [budget.max_corpus_words, budget.max_words_seen, budget.milestones, cache_dir, checkpoint.every_steps,
    data.batch_size, data.encoding, data.max_line_bytes, data.max_seq_len, data.max_words, data.micro_batch_size,
    data.name, data.num_workers, data.sample_seed, data.sampling_alpha, data.seq_len_schedule, data.text_field,
    data.train, data.valid, data.valid_share, ema_decay, eval_data, eval_encoding, evaluation.backend,
    evaluation.every_steps, evaluation.tasks, logger, masking.amlm_update_interval, masking.mask_ratio,
    masking.mask_ratio_end, model, objective, optimizer, packing, run_dir, schedule.cooldown, schedule.final_ratio,
    schedule.warmup, seed, shuffle, tokenizer, trainer.accelerator, trainer.compile, trainer.devices,
    trainer.gradient_clip_val, trainer.log_every_n_steps, trainer.max_epochs, trainer.max_steps, trainer.num_nodes,
    trainer.precision, validation.at_start, validation.every_steps, validation.max_tokens, z_loss]
  speech_train: [cache_dir, checkpoint.every_steps, data.audio_root, data.batch_size, data.batches_per_update,
    data.config_yaml, data.encoding, data.langpairs, data.load_speech_only, data.mask_text_ratio, data.mask_text_type,
    data.max_positions_text, data.max_source_positions, data.max_target_positions, data.max_tokens,
    data.max_tokens_text, data.noise_token, data.num_workers, data.parallel_text_data, data.sampling_alpha,
    data.skip_bad_audio, data.speech_sample_ratio, data.src_dict, data.src_sentencepiece, data.text_sample_ratio,
    data.tgt_dict, data.tgt_lang, data.tgt_sentencepiece, data.train, data.update_mix_data, data.valid,
    guide_after_steps, guide_alpha, label_smoothing, logger, model.conv_channels, model.decoder_layers, model.dropout,
    model.feedforward_size, model.heads, model.hidden_size, model.shared_layers, model.speech_layers,
    model.text_layers, optimizer, run_dir, schedule.cooldown, schedule.final_ratio, schedule.warmup, seed,
    spec_augment.freq_mask_bins, spec_augment.freq_masks, spec_augment.time_mask_share, spec_augment.time_masks,
    spec_augment.time_warp, text_input_cost_ratio, tokenizer.vocab_size, trainer.accelerator, trainer.devices,
    trainer.gradient_clip_val, trainer.log_every_n_steps, trainer.max_epochs, trainer.max_steps, trainer.num_nodes,
    trainer.precision, validation.at_start, validation.every_steps]
classes:
  babylm.corpus.filters.Listed: []
  babylm.corpus.filters.Pattern: []
  babylm.corpus.filters.pattern_or_listed: [control]
  babylm.curation.filters.BlockedPrompt: [origins, prompts]
  babylm.curation.filters.Characters: [allowed, columns]
  babylm.curation.filters.Keyphrases: [phrases]
  babylm.curation.filters.Missing: [columns]
  babylm.curation.filters.ShortOutput: [min_tokens]
  babylm.curation.filters.TooLong: [limit]
  babylm.data.difficulties.FromColumn: [column, first_share, grow_from, grow_until, order, pacing, passage_tokens,
    unit]
  babylm.data.difficulties.FromFunction: [first_share, function, grow_from, grow_until, order, pacing, passage_tokens,
    unit]
  babylm.data.difficulties.Length: [first_share, grow_from, grow_until, order, pacing, passage_tokens, unit]
  babylm.data.difficulties.Rarity: [first_share, grow_from, grow_until, order, pacing, passage_tokens, unit]
  babylm.data.difficulties.Sources: [first_share, grow_from, grow_until, order, pacing, passage_tokens, sources, unit]
  babylm.data.documents.DocumentPacking: [blank_lines, isolate, shuffle]
  babylm.data.packing.ConcatPacking: [bos]
  babylm.data.packing.SentencePacking: [bos, min_tokens]
  babylm.data.transforms.EvenOdd: []
  babylm.data.transforms.Marker: []
  babylm.data.transforms.ReverseFull: []
  babylm.data.transforms.ReversePartial: []
  babylm.data.transforms.ShuffleFixed: [seed]
  babylm.data.transforms.ShuffleLocal: [seed, window]
  babylm.data.transforms.ShuffleRandom: []
  babylm.data.word_order.KeepOrder: []
  babylm.data.word_order.ShuffleLines: [batch_dependent_seed, example_dependent_seed, initial_seed_salt, unit]
  babylm.lineage.difficulty.ModelLoss: [backend, first_share, grow_from, grow_until, model_path, order, pacing,
    passage_tokens, trust_remote_code, unit]
  babylm.masking.amlm.AmlmMasker: [amlm_lambda, amlm_update_interval, rescale]
  babylm.masking.amlm_paper.PaperAmlmMasker: [amlm_update_interval, rescale]
  babylm.masking.amlm_soft.SoftAmlmMasker: [amlm_update_interval, rescale]
  babylm.masking.frequency.FrequencyMasker: [freq_alpha]
  babylm.masking.smoothed.SmoothedMasker: [smoothing]
  babylm.masking.span.SpanMasker: [max_span_len]
  babylm.masking.standard.StandardMasker: []
  babylm.masking.whole_word.WholeWordMasker: []
  babylm.models.gpt_bert.GptBert: [dropout, feed_forward, heads, layers, width]
  babylm.models.native.Native: [config, context, dropout, feed_forward, heads, layers, overrides, width]
  babylm.models.rotary.Rotary: [activation, dropout, feed_forward, gate, heads, layers, qk_norm, rotary_base,
    shortcut, soft_cap, unet, unigram_bias, values, width, zero_outputs]
  babylm.objectives.clm.Clm: []
  babylm.objectives.diffusion.Diffusion: [draws, schedule, scoring]
  babylm.objectives.gpt_bert.GptBertObjective: [mix, mntp_ratio]
  babylm.objectives.mlm.Mlm: []
  babylm.objectives.mntp.Mntp: []
  babylm.objectives.mtp.Mtp: [mtp_k_start, switch_at]
  babylm.objectives.rtd.Rtd: [discriminator_weight]
  babylm.tokenization.recipes.Bpe: [vocab_size]
  babylm.tokenization.recipes.MorfessorBpe: [boundary, letters, min_morph_len, min_word_len, morfessor_max_types,
    morfessor_model_path, morfessor_seed, vocab_size]
  babylm.tokenization.recipes.Pretrained: [boundary, letters, min_morph_len, min_word_len, morfessor_model_path, path]
  babylm.tokenization.recipes.SegmentedBpe: [boundary, encoding, table, vocab_size]
  babylm.tokenization.recipes.Subwords: [algorithm, vocab_size]
  babylm.training.optimizers.adamw.AdamW: [betas, eps, lr, weight_decay]
  babylm.training.optimizers.lamb.Lamb: [betas, eps, lr, weight_decay]
  babylm.training.optimizers.muon.Muon: [adamw_lr, betas, eps, lr, momentum, newton_schulz_steps, weight_decay]
  babylm.training.optimizers.normuon.NorMuon: [adamw_lr, adamw_weight_decay, betas, cautious, embedding_lr, eps,
    head_lr, lr, momentum, polar_express, row_beta, vector_lr, weight_decay]
  babylm.training.tracking.Tracker: []
  babylm.training.wandb_tracker.WandbTracker: [entity, group, mode, name, project, tags, timeout]
  lightning.pytorch.callbacks.EarlyStopping: [min_delta, mode, monitor, patience]
  lightning.pytorch.loggers.CSVLogger: [name, save_dir]
  lightning.pytorch.loggers.TensorBoardLogger: [default_hp_metric, name, save_dir, version]
