# Multi-feature encoding and attention fusion.
features:
  faces:
  resnet50:
  wav2vec2_conv: {kind: wav2vec2, layer: conv}
  mfcc:
  audio_stats:
