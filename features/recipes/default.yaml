# The default model never chooses a layer past the seventh, so both encoders stop there.
features:
  faces:
  face_grid:
  logmel:
  mfcc:
  prosody:
  wav2vec2: {precision: bfloat16}
  wav2vec2_stats: {layers: [0, 1, 2, 3, 4, 5, 6, 7], precision: bfloat16}
  whisper_stats: {layers: [0, 1, 2, 3, 4, 5, 6, 7], precision: bfloat16}
