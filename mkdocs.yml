site_name: evolve
strict: true
use_directory_urls: false
exclude_docs: |
  generate.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
plugins: [search]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
nav:
  - index.md
  - Getting started: [start/install.md, start/configuration.md, start/glossary.md]
  - Guides:
      - guides/photos.md
      - guides/text.md
      - guides/own-model.md
      - guides/sweeps.md
      - guides/coming-from.md
      - guides/cluster.md
      - guides/slurm.md
      - guides/steering.md
      - guides/writing-up.md
      - guides/extending.md
  - Reference:
      - Commands: reference/commands.md
      - Settings: reference/settings.md
      - Python API: reference/python.md
      - reference/spaces.md
      - reference/strategies.md
      - reference/inheritance.md
      - reference/lineages.md
      - reference/sweep-files.md
      - reference/optuna.md
      - reference/data.md
      - reference/training.md
      - reference/devices.md
      - reference/runs.md
      - reference/report.md
      - reference/export.md
      - reference/buckets.md
      - reference/wandb.md
      - reference/architecture.md
  - Benchmarks:
      - benchmarks/no-search.md
      - benchmarks/deadline.md
      - benchmarks/photos.md
      - benchmarks/deployment.md
      - benchmarks/time-to-front.md
      - benchmarks/search-quality.md
      - benchmarks/optuna.md
      - benchmarks/inheritance.md
      - benchmarks/stopping.md
      - benchmarks/speed.md
