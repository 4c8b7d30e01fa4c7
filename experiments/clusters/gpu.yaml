# A small head and up to 8 Spot L4 machines on Google Cloud. Replace
# YOUR-PROJECT, and run `ray up` from the root of a clone of evolve, as docs/guides/cluster.md shows.
cluster_name: evolve-gpu
max_workers: 8
upscaling_speed: 8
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
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2204-amd64-with-nvidia-580
      serviceAccounts: &accounts
        - email: ray-autoscaler-sa-v1@YOUR-PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
  l4:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8
      disks: *disks
      serviceAccounts: *accounts
      scheduling:
        provisioningModel: SPOT
        onHostMaintenance: TERMINATE
        instanceTerminationAction: DELETE
      metadata:
        items:
          # Passes the notice of preemption on to Ray, and waits while trials checkpoint.
          - key: shutdown-script
            value: |
              #!/bin/sh
              pid=$(cat /tmp/ray-node.pid) && kill "$pid" && tail --pid="$pid" -f /dev/null

file_mounts:
  ~/evolve: .
rsync_filter: [.gitignore]
rsync_exclude: ["**/.git", "**/.git/**"]

setup_commands:
  - test -d ~/venv || (curl -LsSf https://astral.sh/uv/install.sh | sh && ~/.local/bin/uv venv --seed --python 3.11 ~/venv)
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
  - cd ~/evolve && ~/venv/bin/pip install -c constraints.txt ".[ray,gcs,wandb]"
head_setup_commands:
  - ~/venv/bin/pip install google-api-python-client cryptography

head_start_ray_commands:
  - ray stop
  # `ray job stop` would allow trials 3 s to checkpoint.
  - ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=60 ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  # With --block, SIGTERM drains the node instead of ending it at once.
  - ulimit -n 65536; setsid --fork sh -c 'echo $$ > /tmp/ray-node.pid; exec ray start --address=$RAY_HEAD_IP:6379 --block' > ~/ray-node.log 2>&1 < /dev/null
