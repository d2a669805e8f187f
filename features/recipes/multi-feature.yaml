# Multi-feature encoding and attention fusion.
features:
  faces:
  resnet50: {images: {size: 256}, input_size: 256}
  wav2vec2_conv: {kind: wav2vec2, layer: conv}
  mfcc:
  audio_stats:
