# Face, speech and text with hierarchical attention.
features:
  faces:
  vgg16_grid: {kind: vgg16, output: features.30, images: {grey: true}}
  grey_faces: {kind: crops, size: 48, grey: true}
  logmel128: {kind: logmel, n_fft: 2048, hop: 512, bands: 128, mel_scale: slaney, floor: 80}
  transcript:
  bert:
  sentiment:
