"""Workers in Slurm jobs.

`executor` decides how many jobs there should be, and `job_queue` submits, follows and cancels them
with Slurm's `commands`. A job runs `host`, which connects to the controller (`link`) and runs an
ordinary worker. The controller's end of that connection is in `remote`.

Here a "job" is Slurm's, and what a worker is given to train is called a trial.
"""
