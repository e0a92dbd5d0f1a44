# NeMo's codec, on the `target_audio` of Lhotse cuts.
workdir: runs/codec
model:
  preset: codec-fsq
  optimizer: {clip_generator: 1000}
sample_rate: 22050
corpora:
  speech:
    path: data/cuts/train.*.jsonl.gz
    audio_field: target_audio
    val: data/cuts/dev.jsonl.gz
training:
  devices: 4
