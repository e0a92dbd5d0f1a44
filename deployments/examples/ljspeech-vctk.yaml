# HiFi-GAN V1 on two corpora. One example in ten comes from LJSpeech, whatever the sizes.
workdir: runs/ljspeech-vctk
model: hifigan-v1
sample_rate: 22050
corpora:
  ljspeech:
    path: data/LJSpeech-1.1/metadata.csv
    weight: 0.1
  vctk:
    path: data/VCTK/wav48_silence_trimmed
    weight: 0.9
training:
  steps_per_epoch: 1000
  max_epochs: 1000
  batch_size: 16
