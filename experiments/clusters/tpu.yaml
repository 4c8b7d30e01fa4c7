# A small head and up to 4 Spot v5e hosts on Google Cloud. Replace
# YOUR-PROJECT, and run `ray up` from the root of a clone of evolve, as docs/guides/cluster.md shows.
# Neither Google nor Ray deletes a preempted host: that page has the command that does.
cluster_name: evolve-tpu
max_workers: 4
upscaling_speed: 4
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: YOUR-PROJECT
  region: us-central1
  availability_zone: us-central1-a

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it keeps its cores for the controller
    node_config:
      machineType: n2-standard-4
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts
      serviceAccounts:
        - email: ray-autoscaler-sa-v1@YOUR-PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
  v5e:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 112, TPU: 4}
    node_config:
      acceleratorType: v5litepod-4 # one host; a slice of several hosts does not work
      runtimeVersion: v2-alpha-tpuv5-lite
      schedulingConfig: {spot: true}
      # The TPU API's own spelling. Ray converts the head's, but then fails on a batch's second host.
      serviceAccount:
        email: ray-autoscaler-sa-v1@YOUR-PROJECT.iam.gserviceaccount.com
        scope: [https://www.googleapis.com/auth/cloud-platform]

file_mounts:
  ~/evolve: .
rsync_filter: [.gitignore]
rsync_exclude: ["**/.git", "**/.git/**"]

setup_commands:
  - test -d ~/venv || (curl -LsSf https://astral.sh/uv/install.sh | sh && ~/.local/bin/uv venv --seed --python 3.11 ~/venv)
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
  - cd ~/evolve && ~/venv/bin/pip install -c constraints.txt ".[ray,gcs,wandb,tpu]"
head_setup_commands:
  - ~/venv/bin/pip install google-api-python-client cryptography
worker_setup_commands:
  - cd ~/evolve && ~/venv/bin/pip install -c constraints.txt "torch_xla[tpu]"

head_start_ray_commands:
  - ray stop
  # `ray job stop` would allow trials 3 s to checkpoint.
  - ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=60 ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
