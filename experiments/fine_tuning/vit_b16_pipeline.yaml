# PipeTransformer's case (He et al., 2021): ViT-B/16 on eight GPUs. It has not been run.
#   evolve search --config experiments/fine_tuning/vit_b16_pipeline.yaml --dataset cifar100
space: pretrained
models: [timm/vit_base_patch16_224.orig_in21k]
genome: {model: timm/vit_base_patch16_224.orig_in21k, resolution: 224}
pretrained:
  resolutions: [224]
stream: gpu
parallel: pipeline
devices_per_trial: 8
trials: 1
train:
  optimizer: sgd
  lr: 0.03
  head_lr_scale: 1
  weight_decay: 0
  epochs: 10
  batch_size: 320
  freeze_alpha: 0.33
  # The cache needs inputs that never vary.
  crop: 0
  flip: false
