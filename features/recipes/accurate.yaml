# The default recipe, and three more views of the face. Their weights are not on the Hugging Face Hub.
features:
  faces:
  face_grid:
  expression_embedding: {kind: expression, output: embedding}
  blendshapes:
  face_shape:
  logmel:
  mfcc:
  prosody:
  wav2vec2: {precision: bfloat16}
  wav2vec2_stats: {layers: [0, 1, 2, 3, 4, 5, 6, 7], precision: bfloat16}
  whisper_stats: {layers: [0, 1, 2, 3, 4, 5, 6, 7], precision: bfloat16}
