_target_: babylm.masking.span.SpanMasker
max_span_len: 3
