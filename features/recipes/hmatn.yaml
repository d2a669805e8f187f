# Hybrid multi-attention network. Training cuts the sound to the video's windows by time.
parts:
  windows: {kind: crops, select: {method: windows, length: 8, stride: 4}}
features:
  faces:
  i3d_grid: {kind: i3d, output: Mixed_5c, images: windows}
  hmatn_r3d: {kind: r3d, images: windows}
  hmatn_resnet18: {kind: resnet18, images: windows}
  hmatn_spectrogram: {kind: spectrogram, rate: 44100, n_fft: 1024, window: 882, hop: 441, bands: 64}
  hmatn_audio_resnet18:
    kind: resnet18
    images: {kind: spectrogram_patches, spectrogram: hmatn_spectrogram}
  hmatn_mfcc: {kind: mfcc, rate: 44100, n_fft: 1024, window: 882, hop: 441}
