# MobileViT with its optimiser sharded over two devices and kept in host memory.
#   evolve search --config experiments/fine_tuning/mobilevit_zero2_offload.yaml --dataset PHOTOS
space: pretrained
models: [timm/mobilevit_xxs.cvnets_in1k, timm/mobilevit_s.cvnets_in1k]
pretrained:
  resolutions: [128, 192, 256]
data:
  max_size: 256
parallel: deepspeed
devices_per_trial: 2
deepspeed:
  stage: 2
  offload: true
train:
  batch_size: 128
