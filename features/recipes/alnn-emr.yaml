# ResLeNet. For the face track in place of the region, take `faces` out of `keyframes`.
parts:
  keyframes: {kind: crops, faces: region, select: keyframes, steps: [clahe], margin: 0}
features:
  region: {kind: faces, detector: faster_rcnn}
  resnet101_logits: {kind: resnet101, output: logits, images: keyframes}
  googlenet_logits: {kind: googlenet, output: logits, images: keyframes}
