# A model of a few channels, for rehearsing gpu-check on the emulator.
nc: 3
depth_multiple: 1
width_multiple: 1
anchors: [[12, 12, 24, 24]]
backbone:
  - [-1, 1, Conv, [8, 6, 2, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
head:
  - [[2], 1, Detect, [nc, anchors]]
