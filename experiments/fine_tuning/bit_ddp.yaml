# Big Transfer (Kolesnikov et al., 2020) on two devices, around its paper's recipe.
#   evolve search --config experiments/fine_tuning/bit_ddp.yaml --dataset PHOTOS
space: pretrained
models: [timm/resnetv2_50x1_bit.goog_in21k]
pretrained:
  resolutions: [96, 128, 160, 224]
parallel: ddp
devices_per_trial: 2
train:
  optimizer: sgd
  lr: 0.003
  head_lr_scale: 1
  weight_decay: 0
  schedule: step
  lr_drops: 3
  batch_size: 256
genes:
  train.lr: {min: 3e-4, max: 3e-2, log: true}
  train.mixup: [0, 0.1]
