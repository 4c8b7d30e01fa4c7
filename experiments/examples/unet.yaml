# From this folder: evolve search --config unet.yaml
build: unet:build
genes:
  width: [4, 8, 16]
  levels: {min: 1, max: 3}
  kernel: [3, 5]
dataset: unet:pictures
loss: torch.nn.functional:cross_entropy
metrics:
  iou: unet:mean_iou
objectives: valid_iou:max,flops
trials: 12
train: {lr: 1e-2, batch_size: 16}
