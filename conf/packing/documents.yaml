# Full rows in which <s> opens each document: each file, each row of a table, and each "= = = name = = =".
_target_: babylm.data.documents.DocumentPacking
blank_lines: false  # true: a blank line ends a document too
isolate: false  # true: attention stays inside each document
shuffle: false  # true: each epoch orders the documents and cuts the rows anew
line_starts: false  # true: <s> opens each line too, as it opens each sentence that is scored
