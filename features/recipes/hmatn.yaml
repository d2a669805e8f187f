# Hybrid multi-attention network. Training cuts the sound to the video's windows by time.
features:
  faces:
  i3d_grid:
    kind: i3d
    output: Mixed_5c
    images: {select: {method: windows, length: 8, stride: 4}}
  hmatn_spectrogram: {kind: spectrogram, rate: 44100, n_fft: 1024, window: 882, hop: 441, bands: 64}
  hmatn_mfcc: {kind: mfcc, rate: 44100, n_fft: 1024, window: 882, hop: 441}
