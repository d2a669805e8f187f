features: [faces, resnet50, logmel, mfcc, prosody, wav2vec2]
