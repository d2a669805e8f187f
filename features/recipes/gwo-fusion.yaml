# Grey Wolf segmentation. The paper's conv4, of 384 channels, is torchvision's third convolution.
parts:
  face_maps:
    kind: alexnet
    output: features.7
    images:
      select: {method: uniform, count: 10}
      steps: [equalise, {method: gamma, gamma: 0.2}, sharpen, blur, grey_wolf]
features:
  faces:
  face_alexnet: {kind: mean, of: face_maps}
  speech_alexnet:
    kind: alexnet
    output: features.7
    images: {kind: spectrogram_image, steps: [grey_wolf]}
