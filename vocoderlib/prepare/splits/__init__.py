"""Which audio is trained on, and which is held out. Start at `split_clips` in splitter.py.

The split record, dataset/splits.parquet, lists every interval of audio that a preparation has assigned, with its frame
hashes. It only grows. One search by content (overlaps.py) enforces two rules against it:

1. Audio that matches a trained interval is never scored.
2. New audio that matches a held-out interval is never trained on. It is cut out of the clip that holds it.

Groups, file names and the seeded draw only propose what to hold out. No guarantee depends on them.

Terms
    trained     Assigned to TRAIN in the record, whether or not the trainer ever sampled it.
    held out    Assigned to VAL (scored) or LOG (logged as audio).
    clip        A whole file, or a segment of one. `content` is the hash of its samples.
    recording   The whole file that a clip was cut from, identified by the hash of its samples.
    group       Clips that are drawn together: copies, segments of one recording, files with the same `recording`
                label and, with `split.by_speaker`, the clips of one speaker.
    rank        A clip's index in a seeded shuffle of the content hashes. The draw follows this order, so it does not
                depend on file names or manifest order.
"""
