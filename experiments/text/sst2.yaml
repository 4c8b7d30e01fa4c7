# DistilBERT's learning rate on part of SST-2 (Socher et al., EMNLP 2013), at a size for one core.
#   evolve sweep experiments/text/sst2.yaml --dataset sst2_train.tsv
method: grid
metric: {name: valid_acc, goal: maximize}
parameters:
  train.lr: {values: [5e-5, 1e-4]}
evolve:
  space: text
  models: [distilbert/distilbert-base-uncased]
  pretrained: {max_length: 40}
  data: {limit: 1200, valid_share: 0.33}
  train: {epochs: 1, batch_size: 16, frozen: 0.5}
