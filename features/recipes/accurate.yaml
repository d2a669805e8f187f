# The default recipe, and four more views of the face. The last three have their weights elsewhere
# than on the Hugging Face Hub.
features:
  faces:
  face_grid:
  dino_grid:
    kind: face_grid
    model: hf:facebook/dinov2-small
    output: encoder.layer.5
    images: {size: 98, margin: -0.2}
    input_size: 98
    grid: 7
  expression_embedding: {kind: expression, output: embedding}
  blendshapes:
  face_shape:
  logmel:
  mfcc:
  prosody:
  wav2vec2: {precision: bfloat16}
  wav2vec2_stats: {layers: [0, 1, 2, 3, 4, 5, 6, 7], precision: bfloat16}
  whisper_stats: {layers: [0, 1, 2, 3, 4, 5, 6, 7], precision: bfloat16}
