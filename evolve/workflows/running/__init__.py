"""Creating or reopening a run's folder, and running its controller to the end."""
