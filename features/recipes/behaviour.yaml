# Measures that people can read, for tables and plots.
features:
  faces:
  expression:
  landmarks:
  blendshapes:
  head_pose:
  prosody:
  speech:
