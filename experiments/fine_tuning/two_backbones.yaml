# A convolutional network against a transformer, at a size for two CPU cores.
#   evolve search --config experiments/fine_tuning/two_backbones.yaml --dataset PHOTOS
space: pretrained
models: [timm/resnet18.a1_in1k, facebook/dinov2-small]
pretrained:
  resolutions: [42, 56, 70]
time: 4m
train:
  epochs: 2
  crop: 0  # so that frozen layers' outputs are cached
